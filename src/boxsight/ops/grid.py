"""Grid YOLO's code for a scene: the cell that holds an object's centre describes it.

A grid is (B, rows, columns, A, 5 + C). Each anchor of each cell has `p, x, y, h, w, c1 ... cn`:
whether there is an object, its centre from 0 to 1 in the cell, its size in cells, and its class.
"""

import torch
from torch import Tensor
from torch.nn import functional

from boxsight.geometry import center_to_corners, corners_to_center, pairwise_iou
from boxsight.geometry.arrays import as_floats
from boxsight.ops.assignment import Level
from boxsight.ops.matching import best_free_anchors
from boxsight.ops.syncs import constant
from boxsight.ops.targets import Targets


@torch.no_grad()
def encode_grid(targets: Targets, level: Level, anchors: Tensor, classes: int) -> Tensor:
    """The grid that describes `targets`. `anchors` (A, 2) are widths and heights in pixels.

    An object takes the free anchor of its cell whose shape fits it best. A cell with more objects
    than anchors loses those that fit worst.
    """
    rows, columns, stride = level
    center, size = (corners_to_center(targets.boxes) / stride).split(2, -1)  # (B, G, 2), in cells
    cell = torch.minimum(center.floor().clamp(min=0), constant([columns, rows], center) - 1)
    one_hot = functional.one_hot(targets.labels, classes)
    vectors = torch.cat([targets.real[..., None], center - cell, size.flip(-1), one_hot], -1)

    fit = pairwise_iou(functional.pad(size * stride, (2, 0)), functional.pad(anchors, (2, 0)))
    numbers = (cell[..., 1] * columns + cell[..., 0]).long()
    # Objects compete for the anchors of the first of them that is in their cell.
    first = (numbers[:, :, None] == numbers[:, None]).int().argmax(2)
    own = (first[..., None] == torch.arange(first.shape[1], device=first.device))[..., None]
    fits = (own * (fit * targets.real[..., None])[:, :, None]).flatten(2)  # (B, G, G * A)
    slots, count = best_free_anchors(fits), len(anchors)
    left_out = slots == fits.shape[2]
    places = (numbers * count + slots % count).masked_fill(left_out, rows * columns * count)

    grid = vectors.new_zeros(len(vectors), rows * columns * count + 1, 5 + classes)
    grid.scatter_(1, places[..., None].expand_as(vectors), vectors)
    return grid[:, :-1].unflatten(1, (rows, columns, count))


def decode_grid(grid: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Every anchor's box in pixels (B, N, 4), and its score for each class (B, N, C)."""
    if grid.ndim != 5:
        raise ValueError(f"a grid must be (B, rows, columns, A, 5 + C), not {tuple(grid.shape)}")
    grid = as_floats(grid)
    rows, columns = (torch.arange(n, device=grid.device) for n in grid.shape[1:3])
    p, x, y, h, w = grid[..., :5].unbind(-1)
    boxes = torch.stack([x + columns[:, None], y + rows[:, None, None], w, h], -1) * stride
    scores = p[..., None] * grid[..., 5:]
    return center_to_corners(boxes.flatten(1, 3)), scores.flatten(1, 3)
