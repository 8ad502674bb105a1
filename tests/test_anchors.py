"""Anchors, offsets, assignment by IoU, and the decoding that ends them."""

import math

import numpy as np
import pytest
import torch
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.ops import box_iou

from boxsight import Objects, ops
from boxsight.geometry import corners_to_center
from boxsight.ops import BACKGROUND, IGNORED

OBJECTS = torch.tensor([[0.1, 0.08, 0.52, 0.92], [0.55, 0.2, 0.9, 0.88]])
ANCHORS = torch.tensor(
    [
        [0, 0.1, 0.2, 0.3],
        [0.15, 0.2, 0.4, 0.4],
        [0.63, 0.05, 0.88, 0.98],
        [0.66, 0.45, 0.8, 0.8],
        [0.57, 0.3, 0.92, 0.9],
    ]
)


def random_boxes(*shape, side=100):
    corners = torch.rand(*shape, 2) * side
    return torch.cat([corners, corners + 2 + torch.rand(*shape, 2) * side / 2], -1)


def test_the_worked_number_of_anchors():
    scales, ratios = [0.75, 0.5, 0.25], [1, 2, 0.5]
    assert ops.multibox_anchors(561, 728, scales, ratios).shape == (2_042_040, 4)
    assert len(ops.multibox_anchors(4, 5, scales, ratios, first_only=False)) == 4 * 5 * 9


def test_an_anchor_has_its_scale_and_ratio_and_is_centred_on_its_cell():
    width, height = 200, 100
    anchors = ops.multibox_anchors(2, 4, [0.5], [1, 3]) * torch.tensor([width, height] * 2)
    last_cell = corners_to_center(anchors).view(2, 4, 2, 4)[1, 3]
    wide = [width * 0.5 * math.sqrt(3), height * 0.5 / math.sqrt(3)]
    torch.testing.assert_close(last_cell, torch.tensor([[175, 75, 100, 50], [175, 75, *wide]]))


def test_fitted_anchors_are_each_maps_own_size():
    shapes = torch.tensor([[32.0, 16], [64, 32], [16, 40], [32, 80]] * 4)
    fitted = ops.fit_anchors(shapes, 2, [8, 16])
    assert fitted.tolist() == [[[32, 16], [16, 40]], [[64, 32], [32, 80]]]
    assert ops.fit_anchors(shapes[:1], 5).shape == (1, 5, 2)


def test_the_worked_assignment():
    assert ops.assign_by_iou(ANCHORS, OBJECTS).tolist() == [BACKGROUND, 0, 1, BACKGROUND, 1]


def plain_assignment(anchors, boxes, high, low):
    overlap = box_iou(boxes, anchors)
    owners = Matcher(high, low)(overlap)
    while overlap.max() > 0:
        box, anchor = divmod(overlap.argmax().item(), len(anchors))
        owners[anchor] = box
        overlap[box], overlap[:, anchor] = 0, 0
    return owners


@pytest.mark.parametrize("seed", range(20))
def test_assignment_is_torchvisions_matcher_and_then_the_best_pairs_in_turn(seed):
    torch.manual_seed(seed)
    anchors, boxes = random_boxes(3, (5, 40, 400)[seed % 3]), random_boxes(3, 12)
    boxes[:, 3] = boxes[:, 4]  # twins compete for every anchor
    boxes[1, 7:] = 0
    found = ops.assign_by_iou(anchors, boxes, 0.4, 0.2)
    for image, count in enumerate([12, 7, 12]):
        wanted = plain_assignment(anchors[image], boxes[image, :count], 0.4, 0.2)
        assert torch.equal(found[image], wanted)


def test_an_object_that_touches_no_anchor_takes_none():
    assert ops.assign_by_iou(ANCHORS, OBJECTS + 5).tolist() == [BACKGROUND] * 5
    assert ops.assign_by_iou(ANCHORS, torch.zeros(0, 4)).tolist() == [BACKGROUND] * 5


def test_a_crowd_is_ignored_and_an_object_in_it_is_not():
    objects = Objects([[0.5, 0, 1, 1], OBJECTS[1].tolist()], [3, 7], crowd=[True, False])
    labels, boxes = ops.anchor_targets(ANCHORS, ops.Targets.of([objects]))
    assert labels.tolist() == [[BACKGROUND, BACKGROUND, 7, IGNORED, 7]]
    assert torch.equal(boxes[0, 4], OBJECTS[1])


@pytest.mark.parametrize(("positives", "wanted"), [(100, 16), (5, 5), (0, 0)])
def test_a_sample_is_balanced(positives, wanted):
    labels = torch.tensor([[2] * positives + [IGNORED] * 300 + [BACKGROUND] * 200])
    rows = ops.sample_anchors(labels, 64, 0.25)
    assert len(rows.unique()) == 64
    assert sorted(labels.gather(1, rows)[0].tolist()) == [BACKGROUND] * (64 - wanted) + [2] * wanted


def test_the_worked_offsets():
    offsets = ops.encode_offsets(OBJECTS[0], ANCHORS[1])
    assert offsets.tolist() == pytest.approx([1.4, 10, 2.594, 7.175], abs=5e-4)
    torch.testing.assert_close(ops.decode_offsets(offsets, ANCHORS[1]), OBJECTS[0])


def test_offsets_and_their_gradients_are_torchvisions():
    torch.manual_seed(0)
    boxes, anchors, coder = random_boxes(50), random_boxes(50), BoxCoder((10, 10, 5, 5))
    offsets = torch.randn(50, 4) * 15  # some beyond the limit on growth
    for ours, theirs, given in (
        (ops.encode_offsets, coder.encode_single, boxes.requires_grad_()),
        (ops.decode_offsets, coder.decode_single, offsets.requires_grad_()),
    ):
        results = ours(given, anchors), theirs(given, anchors)
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
        upstream = torch.randn(50, 4)
        gradients = [torch.autograd.grad(one, given, upstream) for one in results]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_the_worked_multibox_detection():
    anchors = torch.tensor(
        [OBJECTS[0].tolist(), [0.08, 0.2, 0.56, 0.95], [0.15, 0.3, 0.62, 0.91], OBJECTS[1].tolist()]
    )
    chances = torch.tensor([[0, 0, 0, 0], [0.9, 0.8, 0.7, 0.1], [0.1, 0.2, 0.3, 0.9]]).T
    found, nothing = ops.multibox_detection(
        torch.stack([chances, chances / 1000]), torch.zeros(2, 4, 4), anchors
    )
    np.testing.assert_allclose(found.boxes, OBJECTS, atol=1e-6)
    assert found.labels.tolist() == [0, 1]
    assert found.scores.tolist() == pytest.approx([0.9, 0.9])
    assert nothing.boxes.shape == (0, 4)


def test_multibox_detection_suppresses_across_classes():
    chances = torch.tensor([[[0.1, 0.8, 0.1], [0.0, 0.1, 0.9]]])
    (found,) = ops.multibox_detection(chances, torch.zeros(1, 2, 4), OBJECTS[[0, 0]])
    assert found.labels.tolist() == [1]


def test_proposals_are_decoded_clipped_thinned_and_sorted():
    anchors = torch.tensor([[0, 0, 20, 20], [1, 0, 21, 20], [90, 40, 130, 60], [200, 0, 220, 20]])
    offsets = torch.zeros(1, 4, 4)
    offsets[0, 2, 1] = 0.5
    logits = torch.tensor([[-1.0, -2, 1, 5]])
    boxes, scores = ops.propose_regions([logits], [offsets], [anchors], (64, 100), after=3)
    assert boxes[0, :2].tolist() == [[90, 50, 100, 64], [0, 0, 20, 20]]
    assert scores[0].tolist() == pytest.approx([0.731, 0.269, 0], abs=1e-3)
