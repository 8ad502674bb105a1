import sys
from pathlib import Path

import numpy as np
import pytest

import boxsight

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from scoring import coco_ap


@pytest.fixture(scope="module")
def model(real_data):
    return boxsight.load(real_data / "weights/yolov5n.pt")


def test_yolov5n_scores_as_it_should(model, real_data):
    stream = model.stream(real_data / "coco462/images", conf=0.001, iou=0.65, max_det=100)
    ap = coco_ap([found.to_dict() for found in stream], real_data / "coco462/instances.json")
    assert ap == pytest.approx(29.1, abs=0.3)  # with one class a box, as detection has it


def test_a_stream_and_single_calls_agree(model, real_data):
    streamed = list(model.stream(real_data / "coco462/images"))
    for found in streamed[::10]:
        alone = model(found.source)
        assert alone.labels.tolist() == found.labels.tolist()
        np.testing.assert_allclose(alone.boxes, found.boxes, atol=0.01)


def test_every_orientation_gives_the_upright_photograph(real_data):
    paths = sorted(real_data.glob("label-formats/exif-orientation-examples/*.jpg"))
    upright, *others = (boxsight.read_image(path).astype(np.int16) for path in paths)
    assert len(others) == 8
    for pixels in others:
        # Not equal: each has its own number printed on it.
        assert np.abs(pixels - upright).mean() < np.abs(pixels[:, ::-1] - upright).mean() / 5
