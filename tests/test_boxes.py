import numpy as np
import pytest
import torch
from pictures import random_boxes
from torchvision import ops

from boxsight import geometry
from boxsight.card import ResizeRule
from boxsight.geometry.placement import place

KINDS = [np.array, torch.tensor]
MEASURES = [
    (geometry.iou, ops.box_iou),
    (geometry.giou, ops.generalized_box_iou),
    (geometry.diou, ops.distance_box_iou),
    (geometry.ciou, ops.complete_box_iou),
]


@pytest.mark.parametrize("kind", KINDS)
def test_worked_conversions(kind):
    corners = [[60, 45, 378, 516], [400, 112, 655, 493]]
    centers = [[219, 280.5, 318, 471], [527.5, 302.5, 255, 381]]
    assert geometry.corners_to_center(kind(corners)).tolist() == centers
    assert geometry.center_to_corners(kind(centers)).tolist() == corners
    assert geometry.corners_to_center(kind(corners[0])).tolist() == centers[0]
    assert geometry.corners_to_center(kind([[corners]] * 3)).shape == (3, 1, 2, 4)
    assert geometry.clip_boxes(kind([-5, 2, 30, 9]), 20, 8).tolist() == [0, 2, 20, 8]


@pytest.mark.parametrize("kind", KINDS)
def test_worked_iou(kind):
    value = geometry.iou(kind([0.57, 0.3, 0.92, 0.9]), kind([0.55, 0.2, 0.9, 0.88]))
    assert float(value) == pytest.approx(0.7459, abs=5e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("ours", "theirs"), MEASURES)
def test_measures_match_torchvision(kind, ours, theirs):
    random = np.random.default_rng(0)
    a, b = random_boxes(random, 30), random_boxes(random, 40)
    expected = theirs(torch.tensor(a), torch.tensor(b))
    np.testing.assert_allclose(geometry.pairwise_iou(kind(a), kind(b), ours), expected, atol=1e-5)
    np.testing.assert_allclose(ours(kind(a), kind(b[:30])), expected.diagonal(), atol=1e-5)


def test_ciou_gradient_matches_torchvision():
    random = np.random.default_rng(1)
    a = torch.tensor(random_boxes(random, 50, side=20), requires_grad=True)
    b = torch.tensor(random_boxes(random, 50, side=20))
    (ours,) = torch.autograd.grad((1 - geometry.ciou(a, b)).sum(), a)
    (theirs,) = torch.autograd.grad(ops.complete_box_iou_loss(a, b).sum(), a)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("measure", [ours for ours, _ in MEASURES])
def test_empty_boxes_give_zero_and_a_finite_gradient(measure):
    empty = torch.ones(4, requires_grad=True)
    value = measure(empty, torch.ones(4))
    assert value == 0 == measure(np.ones(4), np.ones(4))
    assert torch.autograd.grad(value, empty)[0].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_boxes_are_computed_in_float32(dtype):
    boxes = torch.tensor([[0, 0, 300, 300], [2, 2, 300, 300]], dtype=dtype)
    assert geometry.iou(boxes[0], boxes[1]) == pytest.approx(298**2 / 300**2)
    assert geometry.nms(boxes, torch.tensor([0.9, 0.8], dtype=dtype), 0.5).tolist() == [0]


@pytest.mark.parametrize("mode", ["pad", "fit", "stretch"])
def test_the_scaled_image_maps_back_onto_the_original(mode):
    rule = ResizeRule(mode, (1280, 1280), multiple=32)
    sizes = np.random.default_rng(0).integers(1, 5000, (200, 2)).tolist()
    for height, width in [(1571, 3775), (1, 9000), *sizes]:
        placed = place(height, width, rule)
        (top, left), (rows, columns) = placed.offset, placed.scaled
        middle = [[left + columns / 4, top + rows / 4, left + columns, top + rows]]
        back = placed.to_original(np.array(middle, np.float32))
        np.testing.assert_allclose(back, [[width / 4, height / 4, width, height]], atol=0.01)
        assert placed.canvas[0] % 32 == placed.canvas[1] % 32 == 0
        assert max(placed.canvas) <= 1280


def test_fit_gives_the_sizes_that_transformers_gives():
    from transformers.image_transforms import get_size_with_aspect_ratio

    rule = ResizeRule("fit", (1333, 1333), short_side=800)
    for size in np.random.default_rng(0).integers(100, 3000, (500, 2)).tolist():
        # Not exact: it leaves an image unscaled if its short side would not change.
        expected = get_size_with_aspect_ratio(size, 800, 1333)
        np.testing.assert_allclose(place(*size, rule).scaled, expected, rtol=0.005)
    assert place(480, 640, rule).scaled == (800, 1066)
