"""Rules that choose which of a network's outputs answer for which object.

Each looks only near an object's centre, and gives a fixed number of candidates with a mask. So the
cost follows the number of objects and not the image's size, and no shape depends on a value.

Shape letters: B images, G objects, N cells of all levels, C classes, A anchors a cell, K picks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from boxsight.geometry import corners_to_center, iou
from boxsight.ops.candidates import gather_rows
from boxsight.ops.syncs import constant
from boxsight.ops.targets import Targets

_REACH = 2  # how many cells from an object's centre its candidates may be
ENOUGH_MATCHED = 0.98  # of the objects, for anchors to be kept
_TINY = 1e-30


class Level(NamedTuple):
    """The size of one map of a pyramid."""

    height: int
    width: int
    stride: int


class Aligned(NamedTuple):
    cells: Tensor  # (B, G, K): indices into N
    quality: Tensor  # (B, G, K): the score that each should give; 0 where a pick is not used


class Matched(NamedTuple):
    cells: Tensor  # (B, G, 3, 2): the column and row of the centre's cell and of two neighbours
    used: Tensor  # (B, G, 3, A)


@torch.no_grad()
def assign_task_aligned(
    boxes: Tensor, logits: Tensor, levels: Sequence[Level], targets: Targets, picks: int = 10
) -> Aligned:
    """Each object takes the cells that already both classify and locate it best (TOOD's rule).

    `boxes` (B, N, 4) and `logits` (B, N, C) are the predictions, level after level and row after
    row. A cell that several objects want goes to the one that its box overlaps most.
    """
    cells, allowed = _cells_near_centres(levels, targets)
    flat, classes = cells.flatten(1), logits.shape[2]
    overlap = iou(gather_rows(boxes, flat).view(*cells.shape, 4), targets.boxes[:, :, None])
    own = (cells * classes + targets.labels[..., None]).flatten(1)
    score = logits.flatten(1).gather(1, own).view_as(cells).sigmoid()
    alignment, best = ((score.sqrt() * overlap**6 + _TINY) * allowed).topk(picks)
    cells, overlap = cells.gather(2, best), overlap.gather(2, best) * (alignment > 0)

    flat = cells.flatten(1)
    most = boxes.new_zeros(boxes.shape[:2]).scatter_reduce(1, flat, overlap.flatten(1), "amax")
    won = overlap == most.gather(1, flat).view_as(cells)
    alignment, overlap = alignment * won, overlap * won
    # The best cell should score as high as the best IoU, and the others in proportion.
    relative = alignment / alignment.amax(2, keepdim=True).clamp(min=_TINY)
    return Aligned(cells, relative * overlap.amax(2, keepdim=True))


def _cells_near_centres(levels: Sequence[Level], targets: Targets) -> tuple[Tensor, Tensor]:
    """A square of cells on each level, and which of them are in the object: both (B, G, many)."""
    center, size = corners_to_center(targets.boxes)[..., None].split(2, 2)  # (B, G, x or y, 1)
    # An object that fits between the cells' centres may have the cells around it.
    reach = (size / 2).clamp(min=min(level.stride for level in levels))
    steps = torch.arange(-_REACH, _REACH + 1, device=center.device)
    cells, allowed, start = [], [], 0
    for height, width, stride in levels:
        places = (center / stride).long() + steps
        inside = (((places + 0.5) * stride - center).abs() < reach) & (places >= 0)
        x, y = places[:, :, 0, None, :], places[:, :, 1, :, None]
        good = (inside[:, :, 0, None, :] & (x < width)) & (inside[:, :, 1, :, None] & (y < height))
        cells.append(((start + y * width + x) * good).flatten(2))
        allowed.append(good.flatten(2))
        start += height * width
    return torch.cat(cells, 2), torch.cat(allowed, 2) & targets.real[..., None]


def side_ratio(shapes: Tensor, anchors: Tensor) -> Tensor:
    """How many times the worse side is too long or too short: (..., 2) and (A, 2) give (..., A)."""
    ratio = shapes[..., None, :] / anchors
    return torch.maximum(ratio, 1 / ratio).amax(-1)


def matched_share(shapes: Tensor, anchors: Tensor, limit: float = 4.0) -> float:
    """The share of `shapes` (N, 2) whose sides are within `limit` times those of some anchor."""
    return (side_ratio(shapes, anchors.reshape(-1, 2)) < limit).any(1).float().mean().item()


def assign_by_shape(anchors: Tensor, level: Level, targets: Targets, limit: float) -> Matched:
    """YOLOv5's rule, for one level's `anchors` (A, 2).

    An object takes each anchor whose sides are within `limit` times its own, in the cell of its
    centre and in the nearer neighbour along each axis.
    """
    center, size = corners_to_center(targets.boxes).split(2, -1)
    place = center / level.stride
    nearer = torch.where(place % 1 < 0.5, -1, 1)
    moves = constant([[0, 0], [1, 0], [0, 1]], nearer)
    cells = place.long()[:, :, None] + nearer[:, :, None] * moves
    inside = (cells >= 0).all(-1) & (cells[..., 0] < level.width) & (cells[..., 1] < level.height)
    fits = (side_ratio(size, anchors) < limit) & targets.real[..., None]
    return Matched(cells * inside[..., None], inside[..., None] & fits[:, :, None])
