"""CenterNet: an object is a peak of its class's heat map, at its centre (Zhou et al., 2019).

The peak's cell gives the centre's offset and the size. Peaks are apart, so there is no NMS.

Shape letters: B images, N cells, C classes, G objects, K peaks.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from boxsight.choices import BoxLoss, RadiusRule
from boxsight.detectors.base import Task, WithKeypoints
from boxsight.geometry import corners_to_center
from boxsight.losses import heat_map_loss, offset_loss
from boxsight.nn.blocks import conv_block
from boxsight.nn.fine_map import STRIDE, fine_map
from boxsight.nn.heads import RARE_PEAK, by_anchor, keep_outputs, predictor
from boxsight.ops import (
    Targets,
    anchor_grid,
    decode_offsets,
    find_peaks,
    gaussian_radius,
    gaussian_targets,
)
from boxsight.ops.candidates import Candidates, gather_rows

_BOX_GAIN = 0.1
_USUAL_SIDE = 32.0  # of the box that offsets of 0 give


class Wanted(NamedTuple):
    heat: Tensor  # (B, C, H, W)
    cells: Tensor  # (B, G, 9): the centre's and its neighbours, since a peak may be a cell out
    weights: Tensor  # (B, G, 9): each object's sum to 1


class CenterNet(WithKeypoints):
    """`radius` is the rule for how wide a centre's hill is."""

    def __init__(
        self,
        backbone: str,
        width: int,
        radius: RadiusRule = "wide",
        box_loss: BoxLoss = "mae",
        classes: int = 1,
        points: int = 0,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.neck = fine_map(backbone, width, pretrained)
        self.frozen = 2 if self.neck else 0  # an hourglass has no pretrained weights to keep
        self.dropout = nn.Dropout2d()
        self.heat_branch, self.box_branch = conv_block(width, width), conv_block(width, width)
        self.heat_head = predictor(nn.Conv2d(width, classes, 1), [RARE_PEAK])
        self.box_head = predictor(nn.Conv2d(width, 4, 1))
        self.recipe = {"lr0": 0.004, "trunk_lr": 0.15 if self.neck else 1.0}
        self.arguments = {
            "backbone": backbone,
            "width": width,
            "radius": radius,
            "box_loss": box_loss,
            "classes": classes,
        }
        self.set_keypoints(points)
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        logits, offsets, features = self.maps(images)
        found, cells = decode(logits.sigmoid(), offsets, k)
        return found._replace(keypoints=self.keypoints_at([features], cells, found.boxes))

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        logits, offsets, features = self.maps(images)
        heat, cells, weights = encode(targets, logits.shape[1:], self.arguments["radius"])
        chosen = gather_rows(offsets, cells.flatten(1)).view(*cells.shape, 4)
        squares = _squares(logits)[cells]
        boxes = torch.where(targets.real[..., None, None], targets.boxes[:, :, None], squares)
        misses = offset_loss(self.arguments["box_loss"], chosen, squares, boxes)
        found = decode_offsets(chosen, squares)
        return {
            "box": _BOX_GAIN * (misses * weights).sum() / weights.sum().clamp(min=1),
            "heat": heat_map_loss(
                logits, heat, targets.ignored_cells(heat.shape[2], heat.shape[3], STRIDE)
            ),
            **self.keypoint_losses([features], cells, found, weights, targets),
        }

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The heat maps' logits (B, C, H, W), offsets (B, N, 4), and the map that those are of."""
        (shared,) = self.neck(self.backbone(images))
        shared = self.dropout(shared)
        features = self.box_branch(shared)
        logits = self.heat_head(self.heat_branch(shared)).float()
        return logits, by_anchor(self.box_head(features), 4), features

    def trunk(self) -> list[nn.Module]:
        return self.backbone.stages()

    def adapt(self, task: Task) -> list[str]:
        keep_outputs(self.heat_head, task.sources, RARE_PEAK)
        self.arguments["classes"] = len(task.sources)
        return []


def encode(targets: Targets, shape: torch.Size, rule: RadiusRule) -> Wanted:
    """What maps of `shape` (C, H, W) should hold."""
    classes, height, width = shape
    centers, sizes = (corners_to_center(targets.boxes) / STRIDE).split(2, -1)
    radii = gaussian_radius(sizes, 0.7, rule)
    labels = targets.labels.masked_fill(~targets.real, -1)
    heat = gaussian_targets(centers, radii, labels, (classes, height, width))

    steps = torch.arange(-1, 2, device=centers.device)
    moves = torch.cartesian_prod(steps, steps)  # (9, 2)
    x, y = (centers.long()[:, :, None] + moves).unbind(-1)
    cells = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
    distances = moves.float().norm(dim=1)
    weights = (-distances).exp() * (distances <= radii[..., None])
    return Wanted(heat, cells, weights / weights.sum(2, keepdim=True) * targets.real[..., None])


def decode(heat: Tensor, offsets: Tensor, k: int) -> tuple[Candidates, Tensor]:
    """The `k` best peaks of `heat` (B, C, H, W) as boxes, and their cells (B, K)."""
    scores, labels, cells = find_peaks(heat, k)
    boxes = decode_offsets(gather_rows(offsets, cells), torch.embedding(_squares(heat), cells))
    return Candidates(boxes, scores, labels, scores[:, -1]), cells


def _squares(like: Tensor) -> Tensor:
    """The box that each cell's offsets are from: (N, 4)."""
    square = torch.full((1, 2), _USUAL_SIDE, device=like.device)
    return anchor_grid(square, like.shape[2], like.shape[3], STRIDE)
