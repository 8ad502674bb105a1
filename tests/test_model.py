import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
from pictures import BLUE, GREEN, RED, cells, save
from PIL import Image, ImageOps

from boxsight import ImageError, SettingsError, read_image
from boxsight.inference.found import Found
from boxsight.inference.options import Options, make_rules
from boxsight.inference.schedule import Schedule
from boxsight.inference.selection import select

SCENE = cells((1, 2, BLUE), (10, 6, RED), (5, 0, GREEN))
BOXES = [[80, 48, 88, 56], [40, 0, 48, 8], [8, 16, 16, 24]]


def numbered(number):
    """An image whose one object says which it is. Its shape varies with the number."""
    return cells((number % 12, number // 12 % 4, RED), height=(32, 64, 64, 96)[number % 4])


def number_of(found):
    x, y = (found.boxes[0, :2] / 8).round().astype(int)
    return x + 12 * y


def test_a_path_an_array_and_a_pil_image(colour_model, tmp_path):
    path = save(tmp_path / "a.png", SCENE)
    for image in (path, str(path), SCENE, Image.open(path)):
        found = colour_model(image, imgsz=96)
        assert found.names.tolist() == ["red", "green", "blue"]
        np.testing.assert_allclose(found.boxes, BOXES, atol=1e-3)


def test_results_slice_print_and_draw(colour_model, tmp_path):
    path = save(tmp_path / "a.png", SCENE)
    found = colour_model(path, imgsz=96)
    blue = found[found.names == "blue"]
    assert repr(blue).startswith(f"{path} (96x64): 1 blue\n")
    assert (blue.draw(hide_labels=True) != SCENE).any(2).nonzero()[1].max() < 20
    assert found._repr_jpeg_().startswith(b"\xff\xd8")
    found.save(tmp_path / "out/b.png")
    np.testing.assert_array_equal(read_image(tmp_path / "out/b.png"), found.draw())
    for result in (found, colour_model(Image.open(path))):
        with pytest.raises(ImageError, match="overwrite"):
            result.save(path)


def test_nothing_found(colour_model):
    found = colour_model(cells())
    assert (found.boxes.shape, found.scores.shape, found.labels.shape) == ((0, 4), (0,), (0,))


def test_a_large_image_maps_back_within_half_a_pixel(colour_model):
    # At 1280 it is 1280x533, with 5 rows of padding above. This is the cell at column 150, row 60.
    box = np.array([1200 * 3775 / 1280, 475 * 1571 / 533, 1208 * 3775 / 1280, 483 * 1571 / 533])
    x1, y1, x2, y2 = box.round().astype(int)
    image = np.zeros((1571, 3775, 3), np.uint8)
    image[y1:y2, x1:x2, RED] = 255
    np.testing.assert_allclose(colour_model(image, imgsz=1280).boxes, [[x1, y1, x2, y2]], atol=0.5)


def test_a_crowd_loses_no_one(colour_model):
    crowd = np.full((640, 640, 3), (255, 0, 0), np.uint8)
    found = colour_model(crowd, max_det=10_000)
    assert len(np.unique(found.boxes, axis=0)) == 80 * 80
    assert (found.boxes % 8 == 0).all()  # decoded in float32, even where the network is in bf16
    assert len(colour_model(crowd)) == 1000

    # The filter comes before the limit, though the one blue cell scores worst of all.
    crowd[:8, :8] = 0, 0, 255
    for classes in ("blue", [2], ["BLUE", "green"]):
        assert colour_model(crowd, classes=classes, max_det=1).boxes.tolist() == [[0, 0, 8, 8]]


def test_a_model_that_gave_all_its_candidates_is_not_run_again(colour_model):
    asked, scores = [], np.linspace(0.9, 0.1, 100, dtype=np.float32)

    def find(k):
        asked.append(k)
        return Found(
            np.zeros((100, 4), np.float32)[:k], scores[:k], np.zeros(100, int)[:k], scores[:k][-1]
        )

    select(find, 20, make_rules(Options(conf=0), colour_model.card))
    assert asked == [20, 160]


def test_one_class_a_box(colour_model):
    yellow = cells((1, 1, RED), (1, 1, GREEN))
    assert len(colour_model(yellow, imgsz=96, conf=0.1)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conf": 25}, "conf must be from 0 to 1"),
        ({"conf": float("nan")}, "conf must be"),
        ({"conf": "0.5"}, "conf must be"),
        ({"max_det": 1.5}, "whole number"),
        ({"imgsz": (1, 2, 3)}, "imgsz takes"),
        ({"imgsz": 10**6}, "imgsz must be"),
        ({"classes": ["gren"]}, "did you mean green"),
        ({"classes": 3}, "0 to 2"),
        ({"threshold": 0.5}, "no option is named threshold"),
    ],
)
def test_bad_options(colour_model, options, message):
    with pytest.raises(SettingsError, match=message):
        colour_model(SCENE, **options)


def test_a_call_and_a_stream_point_to_each_other(colour_model, tmp_path):
    with pytest.raises(ImageError, match="stream"):
        colour_model(tmp_path)
    with pytest.raises(ImageError, match="call"):
        colour_model.stream(SCENE)


def test_threads_share_a_model(colour_model):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: colour_model(numbered(n), imgsz=96), range(192))
    assert [number_of(found) for found in results] == list(range(48)) * 4


def test_a_stream_of_files_keeps_order_and_lets_the_pixels_go(colour_model, tmp_path):
    for number in range(1100):  # several windows, with shapes common enough to specialise for
        save(tmp_path / f"{number:04}.png", numbered(number))
    results = list(colour_model.stream(tmp_path, imgsz=96))
    assert [number_of(found) for found in results] == [n % 48 for n in range(1100)]
    assert results[5].pixels is None
    np.testing.assert_array_equal(results[5].image, numbered(5))


def test_a_stream_is_lazy_and_copies_a_reused_buffer(colour_model):
    buffer, drawn = cells(), count()

    def camera():
        for number in drawn:
            buffer[:] = cells((number % 12, number // 12 % 4, RED))
            yield buffer

    threads = threading.active_count()
    stream = colour_model.stream(camera(), imgsz=96)
    assert [number_of(found) for found in islice(stream, 96)] == list(range(48)) * 2
    assert next(drawn) < 96 + 40
    stream.close()
    assert threading.active_count() == threads


def test_a_source_may_reuse_a_pil_image_and_may_fail(colour_model):
    picture, done = Image.new("RGB", (96, 64)), []

    def camera():
        for number in range(20):
            picture.paste(Image.fromarray(cells((number % 12, number // 12, RED))))
            yield picture
        raise ConnectionError

    with pytest.raises(ConnectionError):
        done.extend(colour_model.stream(camera(), imgsz=96))
    assert list(map(number_of, done)) == list(range(20))


def test_an_unreadable_image_does_not_stop_a_stream(colour_model, tmp_path):
    images, done, errors = [SCENE, tmp_path / "gone.jpg", SCENE], [], []
    with pytest.raises(ImageError, match=r"gone\.jpg"):
        done.extend(colour_model.stream(images))
    assert len(done) == len(list(colour_model.stream(images, on_error=errors.append))) == 2
    assert len(errors) == 1


@pytest.mark.parametrize("cores", [1, 2, 6, 12, 20, 96])
@pytest.mark.parametrize("megabytes", [0.01, 8, 170, 1500])
def test_schedules_use_the_cores_and_cover_every_image(cores, megabytes):
    schedule = Schedule(cores, megabytes)
    assert cores // schedule.lanes * schedule.lanes == cores
    shapes = np.random.default_rng(0).geometric(0.3, schedule.window).tolist()
    chunks = [indices for indices, _ in schedule.chunks(shapes)]
    assert sorted(index for chunk in chunks for index in chunk) == list(range(len(shapes)))
    assert all(len({shapes[index] for index in chunk}) == 1 for chunk in chunks)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_results_are_in_the_upright_frame(colour_model, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / "a.png", SCENE, exif=exif)
    with Image.open(path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    found = colour_model(path, imgsz=96)
    top, left = np.argwhere(upright[..., RED])[0]
    assert found.boxes[0].tolist() == [left, top, left + 8, top + 8]
    assert (found.height, found.width) == upright.shape[:2]
