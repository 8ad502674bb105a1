import numpy as np
import pytest
import torch
from pictures import random_boxes
from torchvision import ops

from boxsight.geometry import iou, nms, soft_nms

BOXES = [
    [0.1, 0.08, 0.52, 0.92],
    [0.08, 0.2, 0.56, 0.95],
    [0.15, 0.3, 0.62, 0.91],
    [0.55, 0.2, 0.9, 0.88],
]
SCORES = [0.9, 0.8, 0.7, 0.9]
COUNTS = [1, 60, 800, 801, 5000]  # on both sides of the switch to the compiled kernel


def oracle(boxes, scores, threshold):
    return ops.nms(torch.tensor(boxes), torch.tensor(scores), threshold).tolist()


def test_worked_value():
    assert nms(BOXES, SCORES, 0.5).tolist() == [0, 3]
    assert nms(BOXES, SCORES, 0.5, labels=[0, 1, 0, 0]).tolist() == [0, 3, 1]


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("threshold", [0, 0.3, 0.45, 0.5, 0.6, 1])
@pytest.mark.parametrize("side", [30, 3000])
def test_keeps_exactly_torchvisions_boxes(count, threshold, side):
    random = np.random.default_rng(count)
    # Whole numbers give IoUs equal to the threshold, tied scores, and empty and inverted boxes.
    boxes = np.rint(random_boxes(random, count, side, largest=10) - side / 2)
    boxes[::17, 2] -= 4
    boxes[::101, 2:] += side
    scores = random.integers(0, 50, count).astype(np.float32)
    for dtype in (np.float32, np.float64):
        typed = boxes.astype(dtype), scores.astype(dtype)
        assert nms(*typed, threshold).tolist() == oracle(*typed, threshold)


@pytest.mark.parametrize("count", COUNTS)
def test_classes_are_suppressed_apart(count):
    random = np.random.default_rng(count)
    boxes, scores = random_boxes(random, count), random.random(count, np.float32)
    labels = random.integers(0, 4, count)
    expected = set()
    for members in (np.flatnonzero(labels == label) for label in range(4)):
        expected.update(members[oracle(boxes[members], scores[members], 0.4)])
    kept = nms(boxes, scores, 0.4, labels)
    assert set(kept) == expected
    assert (np.diff(scores[kept]) <= 0).all()


@pytest.mark.parametrize("box", [[5, 5, 9, 9], [5, 5, 5, 5]])
def test_many_equal_boxes(box):
    boxes, scores = np.tile(np.float32(box), (1000, 1)), np.ones(1000, np.float32)
    assert nms(boxes, scores, 0.5).tolist() == oracle(boxes, scores, 0.5)


def test_no_boxes_and_bad_boxes():
    assert nms([], [], 0.5).shape == soft_nms([], [])[0].shape == (0,)
    for arguments in [(BOXES, [1], 0.5), (BOXES, SCORES, 45), ([[0, 0, np.nan, 1]], [1], 0.5)]:
        with pytest.raises(ValueError, match=r"shape|from 0 to 1|finite"):
            nms(*arguments)


def test_soft_nms_decays_by_overlap():
    overlap = float(iou(BOXES[0], BOXES[1]))
    _, gaussian = soft_nms(BOXES[:2], SCORES[:2], sigma=0.5)
    assert gaussian == pytest.approx([0.9, 0.8 * np.exp(-(overlap**2) / 0.5)])
    _, linear = soft_nms(BOXES[:2], SCORES[:2], 0.3, method="linear")
    assert linear == pytest.approx([0.9, 0.8 * (1 - overlap)])
    _, apart = soft_nms(BOXES[:2], SCORES[:2], labels=[0, 1])
    assert apart == pytest.approx(SCORES[:2])


def test_soft_nms_matches_opencv():
    import cv2

    random = np.random.default_rng(0)
    boxes, scores = np.rint(random_boxes(random, 80)), random.random(80, np.float32)
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(int).tolist()
    expected, indices = cv2.dnn.softNMSBoxes(rectangles, scores.tolist(), 0.05, 0.3, sigma=0.5)
    kept, decayed = soft_nms(boxes, scores, min_score=0.05)
    assert kept.tolist() == indices.tolist()
    np.testing.assert_allclose(decayed, expected, rtol=1e-4)
