"""A box as four offsets from an anchor, and the way back. Both broadcast over (..., 4)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from boxsight.geometry import center_to_corners, corners_to_center
from boxsight.ops.syncs import constant

SSD_WEIGHTS = (10.0, 10.0, 5.0, 5.0)  # they give each offset a spread of about 1
UNIT_WEIGHTS = (1.0, 1.0, 1.0, 1.0)

MOST_GROWTH = math.log(1000 / 16)  # Faster R-CNN's limit, which keeps `exp` finite


def encode_offsets(
    boxes: Tensor, anchors: Tensor, weights: Sequence[float] = SSD_WEIGHTS
) -> Tensor:
    """The centre's shift over the anchor's size, and the log of the sizes' ratio, times weights.

    >>> encode_offsets(torch.tensor([2, 0, 12, 10]), torch.tensor([0, 0, 10, 10])).tolist()
    [2.0, 0.0, 0.0, 0.0]
    """
    center, size = corners_to_center(boxes).split(2, -1)
    anchor_center, anchor_size = corners_to_center(anchors).split(2, -1)
    offsets = torch.cat([(center - anchor_center) / anchor_size, (size / anchor_size).log()], -1)
    return offsets * constant(weights, offsets)


def decode_offsets(
    offsets: Tensor, anchors: Tensor, weights: Sequence[float] = SSD_WEIGHTS
) -> Tensor:
    """The inverse of `encode_offsets`. A side grows to at most 62.5 times its anchor's."""
    center, size = corners_to_center(anchors).split(2, -1)
    shift, growth = (offsets / constant(weights, size)).split(2, -1)
    grown = size * growth.clamp(max=MOST_GROWTH).exp()
    return center_to_corners(torch.cat([center + shift * size, grown], -1))
