"""Heat maps: a point as a small hill on its class's map, and the way back.

Shape letters: B images, G objects, C classes, H and W cells, K peaks.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from boxsight.choices import RadiusRule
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
    if (labels >= classes).any():
        raise ValueError(f"there are {classes} classes, and a label of {labels.max()}")
    heat = torch.zeros(len(points), classes, height, width, device=points.device)
    limits = points.new_tensor([width, height])
    images, rows = ((labels >= 0) & ((points >= 0) & (points < limits)).all(-1)).nonzero().T
    if not len(rows):
        return heat
    radii = radii[images, rows, None, None].float()
    reach = min(int(radii.max()), max(height, width))
    steps = torch.arange(-reach, reach + 1, device=points.device)
    squared = steps**2 + steps[:, None] ** 2
    hills = (-squared / (2 * ((2 * radii + 1) / 6) ** 2)).exp() * (squared <= radii**2)
    x, y = points[images, rows, :, None, None].long().unbind(1)
    # What falls off the map lands on its edge, where the hill is already higher.
    x, y = (x + steps).clamp(0, width - 1), (y + steps[:, None]).clamp(0, height - 1)
    maps = (images * classes + labels[images, rows])[:, None, None]
    places = (maps * height + y) * width + x
    heat.view(-1).scatter_reduce_(0, places.flatten(), hills.flatten(), "amax")
    return heat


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
