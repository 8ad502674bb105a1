"""Anchors: boxes of set shapes, centred on every cell of a map.

Shape letters: A anchors a cell, N anchors in all.
"""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from boxsight.geometry import kmeans_anchors

_CELLS_ACROSS = 3.0  # an object belongs to the map on which it is about this wide


def anchor_shapes(
    scales: Sequence[float], ratios: Sequence[float], first_only: bool = False
) -> Tensor:
    """Widths and heights (A, 2): scale s and ratio r give s * sqrt(r) and s / sqrt(r).

    Every scale is paired with every ratio. With `first_only`, the pairs are each scale with the
    first ratio, and then the first scale with each other ratio.

    >>> anchor_shapes([32, 64], [1, 4], first_only=True).tolist()
    [[32.0, 32.0], [64.0, 64.0], [64.0, 16.0]]
    """
    if not (len(scales) and len(ratios)) or min(*scales, *ratios) <= 0:
        raise ValueError("give at least one scale and one ratio, all above 0")
    pairs = list(product(scales, ratios))
    if first_only:
        pairs = [*product(scales, ratios[:1]), *product(scales[:1], ratios[1:])]
    return torch.tensor([[s * math.sqrt(r), s / math.sqrt(r)] for s, r in pairs])


def anchor_grid(
    shapes: Tensor,
    height: int,
    width: int,
    stride: float | tuple[float, float],
    offset: float = 0.5,
) -> Tensor:
    """Each of `shapes` (A, 2) on each cell of a map, row after row: (height * width * A, 4).

    `stride` is a cell's side, or its height and width. `offset` is how far into its cell an anchor
    is centred.

    >>> anchor_grid(torch.tensor([[8.0, 4.0]]), 1, 2, stride=16).tolist()
    [[4.0, 6.0, 12.0, 10.0], [20.0, 6.0, 28.0, 10.0]]
    """
    down, across = stride if isinstance(stride, Sequence) else (stride, stride)
    rows, columns = (torch.arange(n, device=shapes.device) + offset for n in (height, width))
    y, x = torch.meshgrid(rows * down, columns * across, indexing="ij")
    centers = torch.stack([x, y, x, y], -1).reshape(-1, 1, 4)
    return (centers + torch.cat([-shapes, shapes], 1) / 2).reshape(-1, 4)


def multibox_anchors(
    height: int,
    width: int,
    scales: Sequence[float],
    ratios: Sequence[float],
    first_only: bool = True,
) -> Tensor:
    """The anchors (N, 4) of a map that covers an image, as shares of its width and height.

    Times (w, h, w, h), they are w * s * sqrt(r) wide and h * s / sqrt(r) high.

    >>> multibox_anchors(561, 728, [0.75, 0.5, 0.25], [1, 2, 0.5]).shape
    torch.Size([2042040, 4])
    """
    shapes = anchor_shapes(scales, ratios, first_only)
    return anchor_grid(shapes, height, width, (1 / height, 1 / width))


def fit_anchors(shapes: Tensor, count: int, strides: Sequence[float] = (1,)) -> Tensor:
    """`count` anchors for each map, by k-means over objects' `shapes` (M, 2): (maps, count, 2).

    The maps get the same shapes, each at its own scale, so that no anchor is too small for its map.
    """
    steps = torch.tensor(strides, dtype=shapes.dtype)
    cells_across = shapes.prod(1, keepdim=True).sqrt() / steps
    in_cells = shapes / steps[(cells_across / _CELLS_ACROSS).log().abs().argmin(1), None]
    if len(different := in_cells.unique(dim=0)) < count:  # too few to make that many clusters
        in_cells = different * torch.linspace(0.8, 1.25, count)[:, None, None]
    fitted = kmeans_anchors(in_cells.numpy(), count).shapes
    return torch.tensor(fitted).float() * steps[:, None, None]


def cell_centers(like: Tensor, stride: float | tuple[float, float], offset: float = 0.5) -> Tensor:
    """The x and y (H * W, 2) of each cell of a map (B, C, H, W). The rest is as `anchor_grid`."""
    point = torch.zeros(1, 2, device=like.device)
    return anchor_grid(point, like.shape[2], like.shape[3], stride, offset)[:, :2]


def corner_strides(maps: Sequence[Tensor], finest: int) -> list[tuple[float, float]]:
    """torchvision's strides for a pyramid: the input's size over each map's, rounded down."""
    height, width = (cells * finest for cells in maps[0].shape[2:])
    return [(height // level.shape[2], width // level.shape[3]) for level in maps]
