"""Heat maps, corners and locations, and the three families' codes."""

import math

import numpy as np
import pytest
import torch
from test_anchors import random_boxes

from boxsight import Objects, losses, ops
from boxsight.detectors import centernet, cornernet, fcos
from boxsight.geometry import iou
from boxsight.ops.anchors import cell_centers

SIDES = {"right": (-1, 1), "left": (-1, -1), "below": (-2, 1), "above": (-2, -1)}


def test_the_worked_corner_pool():
    row = torch.tensor([[2.0, 1, 3, 0, 2]])
    assert ops.corner_pool(row, "right").tolist() == [[3, 3, 3, 2, 2]]
    assert ops.corner_pool(row.T, "above").T.tolist() == [[2, 2, 3, 3, 3]]


@pytest.mark.parametrize("side", SIDES)
def test_corner_pooling_and_its_gradient_are_those_of_a_plain_loop(side):
    torch.manual_seed(0)
    maps, (axis, step) = torch.randn(2, 3, 6, 7, requires_grad=True), SIDES[side]
    lines = maps.unbind(axis)
    wanted = torch.stack([torch.stack(lines[n::step]).amax(0) for n in range(len(lines))], axis)
    found, upstream = ops.corner_pool(maps, side), torch.randn_like(maps)
    assert torch.equal(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(x, maps, upstream) for x in (found, wanted)))


def test_the_worked_radius():
    size = torch.tensor([10.0, 10])
    assert ops.gaussian_radius(size, 0.7).item() == pytest.approx(0.8167, abs=1e-4)
    assert ops.gaussian_radius(size, 0.7, "wide").item() == pytest.approx(2.73, abs=5e-3)


@pytest.mark.parametrize("least", [0.1, 0.3, 0.5, 0.7, 0.95])
def test_any_shift_within_the_radius_keeps_the_iou_and_no_larger_radius_would(least):
    torch.manual_seed(0)
    sizes = (torch.rand(300, 1, 2, dtype=torch.float64) * 6).exp()  # up to 400 to 1
    boxes, radii = torch.cat([0 * sizes, sizes], 2), ops.gaussian_radius(sizes, least)[..., None]
    extremes = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 4)
    shifts = torch.cat([extremes, torch.rand(200, 4) * 2 - 1])
    assert iou(boxes + shifts * radii, boxes).min() > least - 1e-9
    assert iou(boxes + 1.001 * extremes * radii, boxes).amin(1).max() < least


def test_hills_are_gaussians_that_end_at_their_radius_and_overlap_by_their_maximum():
    points = torch.tensor([[[3.9, 2.2], [6, 2], [0, 0], [5, 5], [9, 1]]])
    radii, labels = torch.tensor([[2.5, 2, 1.5, 3, 3]]), torch.tensor([[1, 1, 0, -1, 0]])
    heat = ops.gaussian_targets(points, radii, labels, (2, 6, 9))[0]
    y, x = torch.meshgrid(torch.arange(6), torch.arange(9), indexing="ij")

    def hill(column, row, radius):
        squared = (x - column) ** 2 + (y - row) ** 2
        return (-squared / (2 * ((2 * radius + 1) / 6) ** 2)).exp() * (squared <= radius**2)

    torch.testing.assert_close(heat[1], torch.maximum(hill(3, 2, 2.5), hill(6, 2, 2)))
    torch.testing.assert_close(heat[0], hill(0, 0, 1.5))
    assert (
        heat[1, 2, 3] == 1 and heat[1, 2, 0] == 0 and heat[1, 2, 2] == pytest.approx(math.e**-0.5)
    )


def test_peaks_are_per_class_and_a_tie_gives_one():
    heat = torch.zeros(1, 2, 5, 6)
    heat[0, 0, 1, 1:3], heat[0, 1, 1, 1], heat[0, 1, 1, 2], heat[0, 1, 4, 5] = 0.5, 0.9, 0.8, 0.3
    scores, labels, cells = (part[0].tolist() for part in ops.find_peaks(heat, 4))
    assert scores == pytest.approx([0.9, 0.5, 0.3, 0])
    assert labels[:3] == [1, 0, 1] and cells[0] == 7 and cells[1] in (7, 8) and cells[2] == 29


def test_the_worked_pull_and_push_leave_out_padding():
    first, second = torch.tensor([[[0.0], [1], [5]]]), torch.tensor([[[1.0], [1], [-4]]])
    real = torch.tensor([[True, True, False]])
    assert [x.item() for x in losses.pull_and_push(first, second, real)] == [0.25, 0.5]
    same = torch.zeros(3, 2, requires_grad=True)
    assert torch.autograd.grad(sum(losses.pull_and_push(same, same)), same)[0].isfinite().all()


def test_corners_pair_by_class_order_and_embedding():
    def corners(*rows):
        x, y, score, label, embedding = torch.tensor([rows]).unbind(2)
        return ops.Corners(torch.stack([x, y], 2), score, label.long(), embedding[..., None])

    top_left = corners((0, 0, 0.9, 0, 0), (20, 20, 0.6, 1, 5))
    bottom_right = corners(
        *[(9, 9, 0.7, 0, 0), (30, 30, 0.6, 1, 5.5)],
        *[(8, 8, 1, 1, 0), (7, 7, 1, 0, 1.2), (30, 10, 1, 1, 5)],  # each is wrong in one way
    )
    found = ops.pair_corners(top_left, bottom_right, 3)
    assert found.boxes[0, :2].tolist() == [[0, 0, 9, 9], [20, 20, 30, 30]]
    assert found.scores[0].tolist() == pytest.approx([0.63**0.5, 0.3, 0])
    assert found.labels[0, :2].tolist() == [0, 1]


def test_centerness():
    distances = torch.tensor([[5.0, 3, 5, 3], [2, 3, 8, 3], [0, 3, 10, 3], [-1, 3, 11, 3], [0] * 4])
    assert ops.centerness(distances).tolist() == pytest.approx([1, 0.5, 0, 0, 0])


def locations(side=256):
    maps = {n: torch.empty(1, 1, side // n, side // n) for n in (8, 16, 32)}
    points = [cell_centers(like, stride) for stride, like in maps.items()]
    strides = [torch.full((len(own),), float(n)) for n, own in zip(maps, points, strict=True)]
    return torch.cat(points), torch.cat(strides)


def test_locations_go_by_size_and_to_the_smaller_box():
    large, middle, small = [0, 0, 250, 250], [100, 100, 160, 160], [120, 120, 136, 136]
    thin, crowd = [201, 10, 203, 40], [0, 200, 256, 256]
    objects = Objects([large, middle, small, thin, crowd], range(5), crowd=[0, 0, 0, 0, 1])
    points, strides = locations()
    labels = ops.assign_by_location(points, strides, ops.Targets.of([objects])).labels[0]
    assert 8 not in strides[labels == 0] and set(strides[labels > 0].tolist()) == {8}
    assert points[labels == 2].tolist() == [[124, 124], [132, 124], [124, 132], [132, 132]]
    assert (labels == 1).sum() == 5 and points[labels == 3].tolist() == [[204, 28]]
    assert torch.equal(labels == ops.IGNORED, points[:, 1] > 200)


def perfect_centernet(targets):
    heat, cells, _ = centernet.encode(targets, (3, 64, 64), "wide")
    squares = ops.anchor_grid(torch.tensor([[32.0, 32]]), 64, 64, 4)
    offsets, own = torch.zeros(1, 64 * 64, 4), cells[0, :, 4]
    offsets[0, own] = ops.encode_offsets(targets.boxes[0], squares[own])
    return centernet.decode(heat, offsets, 100)[0]


def perfect_cornernet(targets):
    kinds = []
    for heat, cells, wanted in cornernet.encode(targets, (3, 64, 64), "wide"):
        offsets, embeddings = torch.zeros(1, 64 * 64, 2), torch.full((1, 64 * 64, 1), -9.0)
        offsets[0, cells[0]], embeddings[0, cells[0], 0] = wanted[0], torch.arange(6.0) * 3
        kinds.append(cornernet.CornerMaps(heat.logit(), offsets, embeddings))
    return cornernet.decode(*kinds, 100)


def perfect_fcos(targets):
    points, strides = locations()
    labels, boxes = ops.assign_by_location(points, strides, targets)
    distances = ops.encode_distances(boxes, points)
    logits = (labels[..., None] == torch.arange(3)).float().logit()
    central = ops.centerness(distances).logit()
    return fcos.decode(fcos.Outputs(logits, central, distances, points, strides), 100, 256, 256)


@pytest.mark.parametrize("perfect", [perfect_centernet, perfect_cornernet, perfect_fcos])
@pytest.mark.parametrize("seed", range(5))
def test_decoding_perfect_targets_gives_back_the_boxes(perfect, seed):
    torch.manual_seed(seed)
    boxes = random_boxes(6, side=140) + torch.tensor([12, 12, 22, 22])
    boxes[0] = torch.tensor([0, 0, 256, 256])
    labels = torch.randint(3, (6,))
    found = perfect(ops.Targets.of([Objects(boxes, labels)]))
    kept = found.scores[0] > 0
    gaps = (found.boxes[0, kept, None] - boxes).abs().amax(2)
    same = (gaps < 1e-3) & (found.labels[0, kept, None] == labels)
    assert same.any(0).all() and same.any(1).all()
    assert perfect is perfect_fcos or np.array_equal(found.scores[0, kept], np.ones(6))
