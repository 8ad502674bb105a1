import struct
import zlib

import cv2
import numpy as np
import pytest
from pictures import RED, cells, noise, save
from PIL import Image, ImageOps

from boxsight import ImageError, read_image
from boxsight.media.images import IMAGE_SUFFIXES, decode, encode_image, read_header

PICTURE = cells((1, 1, RED), (8, 5, 2))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize("orientation", range(9))
def test_exif_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / f"a{suffix}", PICTURE, exif=exif, subsampling="4:4:4")
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    np.testing.assert_array_equal(read_image(path), expected)
    assert (
        read_header(path)[:2] == expected.shape[:2] == ((96, 64) if orientation >= 5 else (64, 96))
    )
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(image), expected)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[(mode, ".jpg") for mode in ("L", "CMYK")],
        *[(mode, ".png") for mode in ("1", "L", "LA", "P", "RGBA")],
        *[(mode, ".tif") for mode in ("1", "P", "CMYK", "RGBA")],
        ("P", ".gif"),
        ("RGB", ".bmp"),
    ],
)
def test_colour_modes(tmp_path, mode, suffix):
    path = tmp_path / f"사진 [1]{suffix}"
    Image.fromarray(PICTURE).convert(mode).save(path)
    with Image.open(path) as image:
        np.testing.assert_allclose(read_image(path), np.asarray(image.convert("RGB")), atol=2)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("channels", [1, 3])
def test_deep_images_use_the_whole_range(tmp_path, suffix, bits, channels):
    grey = noise()[..., :1]
    deep = np.rint(grey.repeat(channels, 2) * ((2**bits - 1) / 255)).astype(np.uint16)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), deep)
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), grey.repeat(3, 2))


def test_arrays():
    pixels = noise()
    with_alpha = np.dstack([pixels, pixels[..., 0]])
    for same in (pixels / 255, pixels.astype(float), pixels.astype(int), with_alpha):
        np.testing.assert_array_equal(read_image(same), pixels)
    np.testing.assert_allclose(read_image(pixels / 255 * 1.004), pixels, atol=1)
    assert read_image(pixels[..., 0]).shape == read_image(pixels[::-1, :, ::-1]).shape


@pytest.mark.parametrize(
    "bad",
    [
        np.zeros((3, 40, 50)),
        np.zeros((0, 5, 3), np.uint8),
        np.full((4, 4, 3), np.nan),
        -np.ones((4, 4, 3)),
        None,
    ],
)
def test_bad_arrays(bad):
    with pytest.raises(ImageError):
        read_image(bad)


def test_jpegs_that_are_odd_but_whole(tmp_path):
    path = save(tmp_path / "a.jpg", noise())
    data, expected = path.read_bytes(), read_image(path)
    for content in (data + b"a maker's trailer", data[:-2]):
        path.write_bytes(content)
        pixels, damage = decode(path)
        assert damage is None
        np.testing.assert_array_equal(pixels, expected)
    assert read_image(save(path, noise(), format="PNG")).tolist() == noise().tolist()


def test_a_damaged_jpeg_is_used_and_the_decoder_is_silent(tmp_path, capfd):
    path = save(tmp_path / "a.jpg", noise())
    path.write_bytes(path.read_bytes()[:-2000] + b"\xff\xd9")
    pixels, damage = decode(path)
    assert pixels.shape == (48, 64, 3)
    assert "premature end of data segment" in damage
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".bmp", ".gif"])
def test_cut_and_garbled_files_give_pixels_or_our_error(tmp_path, suffix):
    path = save(tmp_path / f"a{suffix}", noise())
    data, random = path.read_bytes(), np.random.default_rng(0)
    for end in (0, 3, 20, len(data) // 2):
        path.write_bytes(data[:end])
        with pytest.raises(ImageError, match=f"a{suffix}: "):
            read_image(path)
    for _ in range(60):
        garbled = bytearray(data)
        garbled[random.integers(0, 200)] = random.integers(0, 256)
        path.write_bytes(garbled)
        try:
            assert read_image(path).shape[2] == 3
        except ImageError as error:
            assert "\n" not in str(error)


def test_the_pixel_limit_is_met_before_decoding(tmp_path):
    path = save(tmp_path / "a.png", noise())
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 20_000, 20_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ImageError, match=r"20000x20000.*268,435,456"):
        read_image(path)


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES))
def test_every_format_that_is_read_can_be_written(tmp_path, suffix):
    path = tmp_path / "image"
    path.write_bytes(encode_image(PICTURE, suffix.upper()))
    np.testing.assert_allclose(read_image(path)[12, 12], [255, 0, 0], atol=20)
