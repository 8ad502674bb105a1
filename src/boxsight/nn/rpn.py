"""Faster R-CNN's first stage: for each anchor, whether it holds any object, and where.

Shape letters: B images, N anchors of one map.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from boxsight.choices import BoxLoss
from boxsight.losses import binary_cross_entropy
from boxsight.losses.boxes import positive_offset_loss
from boxsight.nn.heads import by_anchor, predictor
from boxsight.ops import IGNORED, Targets, anchor_targets, sample_anchors
from boxsight.ops.candidates import gather_rows
from boxsight.ops.offsets import SSD_WEIGHTS
from boxsight.ops.syncs import constant

_SAMPLES = 256  # anchors an image, of which up to half are positive
_GAIN = 4.0  # most of a sample is easy background, which would leave the box head all the say


class Scored(NamedTuple):
    """One item for each map."""

    logits: list[Tensor]  # (B, N)
    offsets: list[Tensor]  # (B, N, 4), with weights of 1
    anchors: Sequence[Tensor]  # (N, 4)


class RegionProposalNetwork(nn.Module):
    """A 3x3 convolution and two 1x1, which all the maps share."""

    def __init__(self, width: int, anchors: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.objectness = predictor(nn.Conv2d(width, anchors, 1))
        self.offsets = predictor(nn.Conv2d(width, 4 * anchors, 1))

    def forward(self, maps: Sequence[Tensor], anchors: Sequence[Tensor]) -> Scored:
        hidden = [self.conv(level).relu() for level in maps]
        logits = [by_anchor(self.objectness(level), 1).squeeze(2) for level in hidden]
        return Scored(logits, [by_anchor(self.offsets(level), 4) for level in hidden], anchors)


def proposal_loss(scored: Scored, targets: Targets, box_loss: BoxLoss) -> dict[str, Tensor]:
    logits, anchors = torch.cat(scored.logits, 1), torch.cat(list(scored.anchors))
    labels, boxes = anchor_targets(anchors, targets, high=0.7, low=0.3)
    rows = sample_anchors(labels, _SAMPLES, positive_share=0.5)
    labels = labels.gather(1, rows)
    errors = binary_cross_entropy(logits.gather(1, rows), (labels >= 0).float())

    # In SSD's units, so that a loss's bend at 1 lies where it does for the box head.
    offsets = gather_rows(torch.cat(scored.offsets, 1), rows) * constant(SSD_WEIGHTS, logits)
    chosen = anchors[rows], gather_rows(boxes, rows)
    misses = positive_offset_loss(box_loss, offsets, *chosen, labels >= 0)
    return {
        "rpn_box": _GAIN * misses / rows.numel(),
        "rpn_object": _GAIN * (errors * (labels != IGNORED)).mean(),
    }
