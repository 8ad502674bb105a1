import math
from functools import partial
from typing import get_args

import pytest
import torch
import torchvision
from test_anchors import random_boxes
from torchvision.models.detection import ssd
from torchvision.models.detection._utils import BoxCoder

from boxsight import Objects, losses, ops
from boxsight.choices import BoxLoss

ERRORS = torch.tensor([0.5, 3.0])


@pytest.mark.parametrize(
    ("loss", "too_low", "too_high"),
    [
        (losses.mae, [0.5, 3], None),
        (losses.mse, [0.25, 9], None),
        (losses.huber, [0.125, 2.5], None),
        (losses.smooth_l1, [0.125, 2.5], None),
        (partial(losses.huber, delta=2), [0.125, 4], None),
        (partial(losses.smooth_l1, delta=2), [0.0625, 2], None),
        (losses.log_cosh, [0.1201, 2.3093], None),
        (partial(losses.quantile, q=0.9), [0.45, 2.7], [0.05, 0.3]),
    ],
)
def test_the_worked_values(loss, too_low, too_high):
    assert loss(1 - ERRORS, torch.ones(2)).tolist() == pytest.approx(too_low, abs=5e-5)
    assert loss(1 + ERRORS, torch.ones(2)).tolist() == pytest.approx(too_high or too_low, abs=5e-5)


def test_log_cosh_is_finite_at_a_large_error():
    predicted = torch.tensor([1e4, -1e4, 0], requires_grad=True)
    loss = losses.log_cosh(predicted, torch.zeros(3))
    assert loss.tolist() == pytest.approx([1e4 - math.log(2)] * 2 + [0])
    assert torch.autograd.grad(loss.sum(), predicted)[0].tolist() == [1, -1, 0]


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    gradients = (
        torch.autograd.grad(one.sum(), inputs, retain_graph=True) for one in (ours, theirs)
    )
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (losses.iou_loss, lambda a, b: 1 - torchvision.ops.box_iou(a, b).diagonal()),
        (losses.giou_loss, torchvision.ops.generalized_box_iou_loss),
        (losses.diou_loss, torchvision.ops.distance_box_iou_loss),
        (losses.ciou_loss, torchvision.ops.complete_box_iou_loss),
    ],
)
def test_the_iou_losses_are_torchvisions(ours, theirs):
    torch.manual_seed(0)
    predicted, wanted = random_boxes(200).requires_grad_(), random_boxes(200)
    assert_same_with_gradients(ours(predicted, wanted), theirs(predicted, wanted), predicted)


@pytest.mark.parametrize("name", get_args(BoxLoss))
def test_each_named_loss_leads_an_anchor_to_its_box(name):
    anchors, boxes = torch.tensor([[[10.0, 10, 30, 30]], [[14, 8, 40, 26]]])
    offsets = torch.zeros(1, 4, requires_grad=True)
    optimiser = torch.optim.Adam([offsets])
    for step in range(120):
        optimiser.param_groups[0]["lr"] = 0.3 * (1 - step / 120) ** 2
        optimiser.zero_grad()
        losses.offset_loss(name, offsets, anchors, boxes).backward()
        optimiser.step()
    torch.testing.assert_close(ops.decode_offsets(offsets, anchors), boxes, rtol=0, atol=0.2)


def test_the_class_losses_follow_their_definitions():
    logits = torch.tensor([0.2, 0.8]).logit()
    assert losses.binary_cross_entropy(logits, torch.ones(2)).tolist() == pytest.approx(
        [-math.log(0.2), -math.log(0.8)]
    )
    assert losses.focal(logits, torch.tensor([1.0, 0])).tolist() == pytest.approx(
        [-0.25 * 0.8**2 * math.log(0.2), -0.75 * 0.8**2 * math.log(0.2)]
    )
    assert losses.heat_map_focal(logits, torch.tensor([1, 0.5])).tolist() == pytest.approx(
        [-(0.8**2) * math.log(0.2), -(0.5**4) * 0.8**2 * math.log(0.2)]
    )
    chances = torch.tensor([[[0.1, 0.2, 0.7]] * 3])
    errors = losses.cross_entropy(chances.log(), torch.tensor([[2, -1, -2]]))
    assert errors[0].tolist() == pytest.approx([-math.log(0.7), 0, 0])


def test_the_heat_map_loss_is_finite_when_it_is_surely_wrong():
    logits = torch.tensor([-200.0, 200], requires_grad=True)
    loss = losses.heat_map_focal(logits, torch.tensor([1.0, 0]))
    assert loss.tolist() == [200, 200]
    assert torch.autograd.grad(loss.sum(), logits)[0].tolist() == [-1, 1]


def test_hard_negatives_are_counted_image_by_image():
    errors = torch.arange(8.0).expand(3, 8)
    positive = torch.tensor([[0] * 7 + [1], [1] * 4 + [0] * 4, [0] * 8]).bool()
    negative = ~positive & (errors != 5)
    chosen = losses.hard_negatives(errors, positive, negative, least=1)
    assert [row.nonzero()[:, 0].tolist() for row in chosen] == [[3, 4, 6], [4, 6, 7], [7]]


def test_the_multibox_loss_is_torchvisions():
    torch.manual_seed(0)
    anchors, boxes, labels = random_boxes(900), random_boxes(2, 4), torch.randint(3, (2, 4))
    logits, offsets = torch.randn(2, 2, 900, 4).requires_grad_()
    targets = ops.Targets.of([Objects(*image) for image in zip(boxes, labels, strict=True)])
    ours = losses.multibox_loss(logits, offsets, anchors, ops.anchor_targets(anchors, targets))

    class Stand:
        box_coder, neg_to_pos_ratio = BoxCoder((10, 10, 5, 5)), 3

    theirs = ssd.SSD.compute_loss(
        Stand,
        [{"boxes": own, "labels": kinds + 1} for own, kinds in zip(boxes, labels, strict=True)],
        {"bbox_regression": offsets, "cls_logits": logits},
        [anchors] * 2,
        ops.assign_by_iou(anchors, boxes),
    )
    assert_same_with_gradients(ours["box"], theirs["bbox_regression"], offsets)
    assert_same_with_gradients(ours["class"], theirs["classification"], logits)


@pytest.mark.parametrize("loss", [losses.squared_cell_loss, losses.logistic_cell_loss])
def test_a_cell_with_no_object_is_scored_on_p_alone(loss):
    predicted = torch.full((2, 8), 0.5, requires_grad=True)
    wanted = torch.tensor([[1, 0.4, 0.3, 0.9, 2.5, 0, 1, 0], [0] + [math.nan] * 7])
    terms = loss(predicted, wanted)
    assert terms[0, 1:5].tolist() == pytest.approx([0.01, 0.04, 0.16, 4])
    yes, no = (0.25, 0.25) if loss is losses.squared_cell_loss else (0.47408, 0.97408)
    assert terms[0, [0, 5, 6, 7]].tolist() == pytest.approx([yes, no, yes, no], abs=1e-5)
    assert terms[1].tolist() == pytest.approx([no] + [0] * 7, abs=1e-5)
    assert torch.autograd.grad(terms.sum(), predicted)[0][1, 1:].tolist() == [0] * 7
