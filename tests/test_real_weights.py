import numpy as np
import pytest

import boxsight


@pytest.fixture(scope="module")
def model(real_data):
    return boxsight.load(real_data / "weights/yolov5n.pt")


@pytest.mark.slow
def test_a_stream_and_single_calls_agree(model, real_data):
    streamed = list(model.stream(sorted(real_data.glob("coco462/images/*"))[:100]))
    for found in streamed[::5]:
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
