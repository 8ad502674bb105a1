"""Heat maps: a point as a small hill on its class's map, and the way back.

Shape letters: B images, G objects, C classes, H and W cells, K peaks.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from boxsight.choices import RadiusRule
from boxsight.ops import syncs
from boxsight.ops.candidates import top_k
from boxsight.settings import check_choice


class Peaks(NamedTuple):
    """Best first. Where a map has too few, the rest have a score of 0."""

    scores: Tensor  # (B, K)
    labels: Tensor  # (B, K)
    cells: Tensor  # (B, K): row * W + column


def gaussian_radius(sizes: Tensor, iou: float = 0.7, rule: RadiusRule = "exact") -> Tensor:
    """How far the corners of boxes of `sizes` (..., 2) may shift, along each axis, and keep `iou`.

    The worst is for both to move inwards. `wide` is the formula of CornerNet's first code, which
    solves the wrong equation and does not keep the IoU. Its broader hills often train better.

    >>> size = torch.tensor([10, 10])
    >>> gaussian_radius(size), gaussian_radius(size, rule="wide")
    (tensor(0.8167), tensor(2.7332))
    """
    check_choice("rule", rule, RadiusRule)
    if not 0 < iou <= 1:
        raise ValueError(f"the IoU must be above 0 and at most 1, not {iou}")
    sides, area = sizes.sum(-1), sizes.prod(-1)
    if rule == "wide":
        return ((iou * sides) ** 2 + 4 * iou * (1 - iou) * area).sqrt() - iou * sides
    return (sides - (sides**2 - 4 * (1 - iou) * area).sqrt()) / 4


@torch.no_grad()
def gaussian_targets(
    points: Tensor, radii: Tensor, labels: Tensor, shape: tuple[int, int, int]
) -> Tensor:
    """Maps (B, C, H, W) of `shape` (C, H, W), with a hill on the cell of each point.

    `points` (B, G, 2) are x and y in cells, and `radii` (B, G) are in cells too. A hill is 1 at its
    point and 0 beyond its radius, and its deviation is a sixth of its width. Where hills overlap,
    the higher counts. A negative label, or a point off the map, makes none.
    """
    classes, height, width = shape
    if syncs.on_host(labels) and (labels >= classes).any():
        raise ValueError(f"there are {classes} classes, and a label of {labels.max()}")
    heat = torch.zeros(len(points), classes, height, width, device=points.device)
    on_map = ((points >= 0) & (points < syncs.constant([width, height], points))).all(-1)
    wanted = (labels >= 0) & on_map
    maps = torch.arange(len(points), device=points.device)[:, None] * classes + labels.clamp(min=0)
    rows = syncs.where_true(wanted)
    cells = points[rows].long().reshape(-1, 2)
    maps, radii, wanted = (one[rows].reshape(-1, 1, 1) for one in (maps, radii.float(), wanted))
    if not len(cells):
        return heat

    # Each hill is drawn in a window that lies on the map, and on a GPU is the whole of it.
    reach = int(radii.max().clamp(max=max(shape))) if syncs.on_host(radii) else max(shape)
    x, y = (_window(cells[:, axis], reach, side) for axis, side in enumerate((width, height)))
    size = syncs.block_size(heat, x.shape[1] * y.shape[1])
    for some in (slice(start, start + size) for start in range(0, len(cells), size)):
        across, down, radius = x[some, None, :], y[some, :, None], radii[some]
        squared = (across - cells[some, :1, None]) ** 2 + (down - cells[some, 1:, None]) ** 2
        hills = (-squared / (2 * ((2 * radius + 1) / 6) ** 2)).exp()
        hills = torch.where((squared <= radius**2) & wanted[some], hills, 0)
        places = (maps[some] * height + down) * width + across
        heat.view(-1).scatter_reduce_(0, places.flatten(), hills.flatten(), "amax")
    return heat


def _window(centers: Tensor, reach: int, side: int) -> Tensor:
    """Along one axis, cells of the map that take in all within `reach` of each of `centers`."""
    length = min(2 * reach + 1, side)
    starts = (centers - reach).clamp(0, side - length)
    return starts[:, None] + torch.arange(length, device=centers.device)


def find_peaks(heat: Tensor, k: int) -> Peaks:
    """The `k` highest cells of `heat` (B, C, H, W) that are the highest of their 3x3, or all.

    `heat` is chances, and not logits: nothing in it may be below 0. Of two neighbours that are
    equal, one is kept.
    """
    rows, columns = (torch.arange(n, device=heat.device) % 3 for n in heat.shape[2:])
    # bf16 makes many ties. Every cell of a 3x3 gets its own slight nudge.
    nudged = heat.float() * (1 + 1e-6 * (3 * rows[:, None] + columns))
    highest = functional.max_pool2d(nudged, 3, 1, 1)
    scores, places = top_k((heat * (nudged >= highest)).flatten(1), k)
    area = heat.shape[2] * heat.shape[3]
    labels = torch.div(places, area, rounding_mode="trunc")
    return Peaks(scores, labels, places - labels * area)
