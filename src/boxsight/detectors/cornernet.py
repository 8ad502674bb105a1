"""CornerNet: a box is a top-left and a bottom-right corner, each a peak (Law and Deng, 2018).

Each corner also gives an embedding, and two corners whose embeddings are close belong together.

Shape letters: B images, N cells, C classes, G objects, D numbers in an embedding.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxsight.choices import RadiusRule
from boxsight.detectors.base import Task, Trainable
from boxsight.losses import heat_map_loss, mae, pull_and_push
from boxsight.nn.blocks import conv_block
from boxsight.nn.fine_map import STRIDE, fine_map
from boxsight.nn.heads import RARE_PEAK, by_anchor, keep_outputs, predictor
from boxsight.ops import (
    Corners,
    Targets,
    corner_pool,
    find_peaks,
    gaussian_radius,
    gaussian_targets,
    pair_corners,
)
from boxsight.ops.anchors import cell_centers
from boxsight.ops.candidates import Candidates, gather_rows
from boxsight.ops.corners import Side
from boxsight.ops.syncs import constant

_EMBEDDING = 4
_PLACE_UNIT = 64.0  # the pixels that add 1 to an embedding
_CROWDED = 0.3  # a corner that was left out is looked for if its box could score this
_MOST_CORNERS = 2000


class CornerMaps(NamedTuple):
    """What a network says, or should say, of one kind of corner."""

    heat: Tensor  # (B, C, H, W): logits
    offsets: Tensor  # (B, N, 2): from a cell's centre, in cells
    embeddings: Tensor  # (B, N, D)


class Wanted(NamedTuple):
    heat: Tensor  # (B, C, H, W)
    cells: Tensor  # (B, G)
    offsets: Tensor  # (B, G, 2)


class CornerNet(Trainable):
    """`backbone` may be `hourglass`. `radius` is the rule for how wide a corner's hill is."""

    def __init__(
        self,
        backbone: str,
        width: int,
        radius: RadiusRule = "wide",
        classes: int = 1,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.neck = fine_map(backbone, width, pretrained)
        self.frozen = 2 if self.neck else 0  # an hourglass has no pretrained weights to keep
        self.dropout = nn.Dropout2d()
        self.top_left = _CornerHead(width, classes, ("right", "below"))
        self.bottom_right = _CornerHead(width, classes, ("left", "above"))
        self.recipe = {"lr0": 0.004, "trunk_lr": 0.15 if self.neck else 1.0}
        self.arguments = {
            "backbone": backbone,
            "width": width,
            "radius": radius,
            "classes": classes,
        }
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        return decode(*self.maps(images), k)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        maps = self.maps(images)
        shape, real = maps[0].heat.shape[1:], targets.real
        ignored = targets.ignored_cells(shape[1], shape[2], STRIDE)
        heat, offset, embeddings = [], [], []
        for own, wanted in zip(maps, encode(targets, shape, self.arguments["radius"]), strict=True):
            heat.append(heat_map_loss(own.heat, wanted.heat, ignored))
            misses = mae(gather_rows(own.offsets, wanted.cells), wanted.offsets).sum(2)
            offset.append((misses * real).sum() / real.sum().clamp(min=1))
            embeddings.append(gather_rows(own.embeddings, wanted.cells))
        pull, push = pull_and_push(embeddings[0], embeddings[1], real)
        return {
            "heat": (heat[0] + heat[1]) / 2,
            "offset": (offset[0] + offset[1]) / 4,
            "pull": pull,
            "push": push,
        }

    def maps(self, images: Tensor) -> tuple[CornerMaps, CornerMaps]:
        """Of the top-left corners, and of the bottom-right ones."""
        (shared,) = self.neck(self.backbone(images))
        shared = self.dropout(shared)
        return self.top_left(shared), self.bottom_right(shared)

    def trunk(self) -> list[nn.Module]:
        return self.backbone.stages()

    def adapt(self, task: Task) -> list[str]:
        for head in (self.top_left, self.bottom_right):
            keep_outputs(head.heat, task.sources, RARE_PEAK)
        self.arguments["classes"] = len(task.sources)
        return []


class _CornerHead(nn.Module):
    """A corner seldom lies on its object, so it looks along the two edges that start at it."""

    def __init__(self, width: int, classes: int, sides: tuple[Side, Side]) -> None:
        super().__init__()
        self.sides, pooled = sides, -(-width // 4)
        self.edges = conv_block(width, 2 * pooled)
        self.mix = conv_block(width + pooled, width)
        self.heat = predictor(nn.Conv2d(width, classes, 1), [RARE_PEAK])
        self.vectors = predictor(nn.Conv2d(width, 2 + _EMBEDDING, 1))

    def forward(self, shared: Tensor) -> CornerMaps:
        across, down = map(corner_pool, self.edges(shared).chunk(2, 1), self.sides)
        pooled = (across + down).contiguous(memory_format=torch.channels_last)
        hidden = self.mix(torch.cat([shared, pooled], 1))
        vectors = by_anchor(self.vectors(hidden), 2 + _EMBEDDING)
        offsets, embeddings = vectors.split([2, _EMBEDDING], 2)
        # Convolutions give alike objects alike embeddings, so the cell's place is added to them.
        place = functional.pad(cell_centers(hidden, STRIDE) / _PLACE_UNIT, (0, _EMBEDDING - 2))
        return CornerMaps(self.heat(hidden).float(), offsets, embeddings + place)


def encode(targets: Targets, shape: torch.Size, rule: RadiusRule) -> list[Wanted]:
    """What the maps of each kind of corner should hold. They are of `shape` (C, H, W)."""
    classes, height, width = shape
    corners = (targets.boxes / STRIDE).split(2, -1)
    radii = gaussian_radius(corners[1] - corners[0], 0.7, rule)
    labels = targets.labels.masked_fill(~targets.real, -1)
    kinds = []
    for points in corners:
        cell = torch.minimum(points.floor().clamp(min=0), constant([width, height], points) - 1)
        heat = gaussian_targets(cell, radii, labels, (classes, height, width))
        kinds.append(
            Wanted(heat, (cell[..., 1] * width + cell[..., 0]).long(), points - cell - 0.5)
        )
    return kinds


def decode(top_left: CornerMaps, bottom_right: CornerMaps, k: int) -> Candidates:
    """The `k` best pairs. A crowd has the predictor ask again, and then there are more corners."""
    count: Any = torch.sym_min(80 + k // 30, _MOST_CORNERS)
    kinds = []
    for heat, offsets, embeddings in (top_left, bottom_right):
        scores, labels, cells = find_peaks(heat.sigmoid(), count)
        points = torch.embedding(cell_centers(heat, STRIDE), cells) + STRIDE * gather_rows(
            offsets, cells
        )
        kinds.append(Corners(points, scores, labels, gather_rows(embeddings, cells)))
    best = pair_corners(kinds[0], kinds[1], k)
    last = torch.maximum(kinds[0].scores[:, -1], kinds[1].scores[:, -1]).sqrt()
    return best._replace(ceiling=torch.maximum(best.ceiling, last * (last > _CROWDED)))
