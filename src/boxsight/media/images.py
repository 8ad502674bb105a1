"""Reading and writing images. In memory, an image is upright 8-bit RGB of shape (H, W, 3)."""

import io
import os
import struct
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageFile

from boxsight.errors import ImageError, reason

Pixels: TypeAlias = NDArray[np.uint8]
ImageLike: TypeAlias = str | os.PathLike[str] | NDArray[Any] | Image.Image

MAX_PIXELS = 2**28  # 268 megapixels: 0.8 GB once decoded
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
)

# Only these: for some other formats, Pillow starts an outside program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF")
_ORIENTATION_TAG = 0x0112
_PNG_BIT_DEPTH_OFFSET = 24
_START_OF_JPEG, _JPEG_METADATA, _END_OF_JPEG = b"\xff\xd8", b"\xff\xe1", b"\xff\xd9"
_JPEG_HEADER_BYTES = 4096
_DECODER_ERRORS = (
    OSError,
    EOFError,
    SyntaxError,
    ValueError,
    TypeError,
    IndexError,
    RuntimeError,
    struct.error,
    cv2.error,
    Image.DecompressionBombError,
)


class Decoded(NamedTuple):
    pixels: Pixels
    damage: str | None = None  # the decoder's complaint about a file that it could still read


class Header(NamedTuple):
    height: int
    width: int
    turned: bool  # whether the file stores it on its side


def read_image(image: ImageLike) -> Pixels:
    """A path, an RGB array or a PIL image, as upright 8-bit RGB of shape (H, W, 3)."""
    return decode(image).pixels


def decode(image: ImageLike) -> Decoded:
    """As `read_image`, with any damage that the decoder got past."""
    try:
        if isinstance(image, Image.Image):
            return Decoded(_from_pillow(image))
        if isinstance(image, str | os.PathLike):
            with Path(image).open("rb") as file:
                return _from_file(file)
        if not hasattr(image, "__array__"):
            raise ValueError("an image must be a path, an array or a PIL image")
        return Decoded(_from_array(np.asarray(image)))
    except _DECODER_ERRORS as error:
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else type(image).__name__
        raise ImageError(f"{name}: {reason(error)}") from error


def decode_bytes(content: bytes) -> Decoded:
    """As `decode`, for an image file's content."""
    try:
        return _from_file(io.BytesIO(content))
    except _DECODER_ERRORS as error:
        raise ImageError(reason(error)) from error


def read_header(path: str | os.PathLike[str]) -> Header:
    """An image file's upright size, without decoding it."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path would take a third of the time)
            if size := _plain_jpeg_size(file.read(_JPEG_HEADER_BYTES)):
                return Header(*size, turned=False)
            file.seek(0)
            header = _open(io.BufferedReader(file))
            turned = _orientation(header) >= 5
    except _DECODER_ERRORS as error:
        raise ImageError(f"{path}: {reason(error)}") from error
    # Pillow's TIFF reader has already turned the size.
    height, width = header.size if turned and header.format != "TIFF" else header.size[::-1]
    return Header(height, width, turned)


def encode_image(pixels: Pixels, suffix: str = ".jpg", quality: int = 95) -> bytes:
    """The bytes of an image file, in the format that `suffix` names. `quality` is for JPEG."""
    suffix = suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise ImageError(f"cannot write an image as {suffix!r}; use .jpg, .png or the like")
    if suffix in (".jpg", ".jpeg", ".jfif", ".mpo"):
        contiguous = np.ascontiguousarray(pixels)
        return simplejpeg.encode_jpeg(contiguous, quality, colorsubsampling="420")
    if suffix == ".png":  # OpenCV's defaults are several times as fast as Pillow's
        return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, Image.registered_extensions()[suffix])
    return buffer.getvalue()


def _open(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read the header. `Image.open` would apply Pillow's process-wide limit in place of ours."""
    prefix = file.read(16)
    if not prefix:
        raise ValueError("the file is empty")
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory and accepts and accepts(prefix) is True:
            file.seek(0)
            header = factory(file, "")
            _check_size(header.height, header.width)
            return header
    raise ValueError(f"not an image in a known format ({', '.join(_FORMATS)})")


def _plain_jpeg_size(start: bytes) -> tuple[int, int] | None:
    """Several times as fast as Pillow, for a JPEG with no metadata that could turn it."""
    if not start.startswith(_START_OF_JPEG) or _JPEG_METADATA in start:
        return None
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(start)
    except (ValueError, KeyError):
        return None
    _check_size(height, width)
    return height, width


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"it is {width}x{height}, and an image has 1 to {MAX_PIXELS:,} pixels")


def _from_file(file: IO[bytes]) -> Decoded:
    header = _open(file)
    file.seek(0)
    data = file.read()
    if header.format in ("JPEG", "MPO"):
        pixels, damage = _decode_jpeg(data)
        return Decoded(upright(pixels, _orientation(header)), damage)
    # Pillow would cut 16-bit colour to its high byte, which is black for a 12-bit sensor.
    if header.format == "TIFF" or (header.format == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] > 8):
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH  # these apply the orientation
        deep = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if deep is not None:
            return Decoded(_from_array(deep))
    return Decoded(_from_pillow(header))


def _decode_jpeg(data: bytes) -> Decoded:
    try:
        return Decoded(simplejpeg.decode_jpeg(data))
    except ValueError as error:
        complaint = str(error)
    if "end of JPEG file" not in complaint:
        return Decoded(simplejpeg.decode_jpeg(data, strict=False), complaint)
    try:  # some cameras leave off the end marker and nothing else
        return Decoded(simplejpeg.decode_jpeg(data + _END_OF_JPEG))
    except ValueError:
        raise ValueError("the file ends before the image does") from None


def _from_pillow(image: Image.Image) -> Pixels:
    _check_size(image.height, image.width)
    image.load()
    if image.mode in ("RGB", "RGBA", "L", "F") or image.mode.startswith("I"):
        array = np.asarray(image)
    else:  # by way of RGBA, since Pillow warns when a palette's transparency is dropped
        array = np.asarray(image.convert("RGBA"))
    return upright(_from_array(array), _orientation(image))


def _from_array(array: NDArray[Any]) -> Pixels:
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        raise ValueError(f"expected shape (height, width, 3), not {array.shape}")
    _check_size(*array.shape[:2])
    array = np.ascontiguousarray(_to_8_bits(array))
    if array.shape[2] == 3:
        return array
    code = cv2.COLOR_GRAY2RGB if array.shape[2] == 1 else cv2.COLOR_RGBA2RGB
    return np.asarray(cv2.cvtColor(array, code))


def _to_8_bits(array: NDArray[Any]) -> Pixels:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "buif" or not 0 <= array.min() <= array.max() < 2**16:
        raise ValueError("pixel values must be numbers from 0 to 1, to 255 or to 65,535")
    peak = float(array.max())
    if array.dtype.kind in "bf" and peak < 2 * 255:  # filters overshoot white a little
        white = 1 if peak < 2 else 255
    else:  # sensors store 10, 12 or 14 bits in 16, and the file does not say which
        white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits)
    return np.rint(array * np.float32(255 / white)).clip(0, 255).astype(np.uint8)


def _orientation(image: Image.Image) -> int:
    try:
        # The base class's method: a PNG's own would decode the whole image to look further.
        value = Image.Image.getexif(image).get(_ORIENTATION_TAG, 1)
    except _DECODER_ERRORS:  # broken EXIF data does not spoil the pixels
        return 1
    return int(value) if value in range(1, 9) else 1


def upright(pixels: Any, orientation: int) -> Pixels:
    """`pixels` as they are meant to be seen, by an EXIF orientation from 1 to 8."""
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)  # OpenCV's axis codes
    return pixels if flip is None else np.asarray(cv2.flip(pixels, flip))
