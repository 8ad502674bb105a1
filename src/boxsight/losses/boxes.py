"""Losses on boxes. Each takes (..., 4), and gives (...)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from boxsight import geometry
from boxsight.choices import BoxLoss
from boxsight.losses import regression
from boxsight.ops.offsets import SSD_WEIGHTS, decode_offsets, encode_offsets
from boxsight.ops.syncs import constant, where_true
from boxsight.settings import check_choice

Loss = Callable[[Tensor, Tensor], Tensor]


def iou_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """1 - IoU. It gives no gradient to boxes that do not touch."""
    return 1 - geometry.iou(predicted, wanted)


def giou_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """1 - generalised IoU."""
    return 1 - geometry.giou(predicted, wanted)


def diou_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """1 - distance IoU."""
    return 1 - geometry.diou(predicted, wanted)


def ciou_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """1 - complete IoU."""
    return 1 - geometry.ciou(predicted, wanted)


_ON_OFFSETS: dict[BoxLoss, Loss] = {
    "mae": regression.mae,
    "mse": regression.mse,
    "huber": regression.huber,
    "smooth-l1": regression.smooth_l1,
    "log-cosh": regression.log_cosh,
    "quantile": regression.quantile,
}
_ON_BOXES: dict[BoxLoss, Loss] = {
    "iou": iou_loss,
    "giou": giou_loss,
    "diou": diou_loss,
    "ciou": ciou_loss,
}
# A box that is a tenth of its size out costs about 0.18 in IoU, and 1 in SSD's offsets.
_OVERLAP_GAIN = 5.0


def offset_loss(
    name: BoxLoss,
    offsets: Tensor,
    anchors: Tensor,
    boxes: Tensor,
    weights: Sequence[float] = SSD_WEIGHTS,
) -> Tensor:
    """The loss of that name, for predicted `offsets` that should move `anchors` on to `boxes`.

    A loss on numbers is summed over the four offsets. One of the IoUs is of the decoded box, and
    is multiplied by 5, so that either kind can stand beside the same class loss.
    """
    check_choice("box-loss", name, BoxLoss)
    if name in _ON_BOXES:
        return _OVERLAP_GAIN * _ON_BOXES[name](decode_offsets(offsets, anchors, weights), boxes)
    wanted = encode_offsets(boxes, anchors, weights)
    return _ON_OFFSETS[name](offsets.to(wanted), wanted).sum(-1)


def positive_offset_loss(
    name: BoxLoss, offsets: Tensor, anchors: Tensor, boxes: Tensor, positive: Tensor
) -> Tensor:
    """`offset_loss`, summed over the rows that are `positive` (...). The rest may hold anything."""
    rows = where_true(positive)
    counted = positive[rows]
    anchors, boxes = (or_unit(one.expand_as(offsets)[rows], counted) for one in (anchors, boxes))
    return (offset_loss(name, offsets[rows] * counted[..., None], anchors, boxes) * counted).sum()


def or_unit(boxes: Tensor, real: Tensor) -> Tensor:
    """A unit square in place of each box that is not `real`, since masking a NaN leaves a NaN."""
    return torch.where(real[..., None], boxes, constant([0, 0, 1, 1], boxes))
