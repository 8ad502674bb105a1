"""FCOS: each location in a box predicts its distances to the four sides (Tian et al., 2019).

It predicts its centre-ness too, which lowers the scores of the poor boxes from near an edge.

Shape letters: B images, N locations of all maps, C classes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from boxsight.detectors.base import Task, Trainable
from boxsight.geometry import clip_boxes
from boxsight.losses import binary_cross_entropy, focal, giou_loss
from boxsight.losses.boxes import or_unit
from boxsight.nn.backbone import Backbone
from boxsight.nn.heads import RARE, by_anchor, keep_outputs, predictor
from boxsight.nn.necks import FeaturePyramid
from boxsight.ops import (
    IGNORED,
    Targets,
    assign_by_location,
    centerness,
    decode_distances,
    encode_distances,
)
from boxsight.ops.anchors import cell_centers, corner_strides
from boxsight.ops.candidates import Candidates, best_candidates, gather_rows, top_k
from boxsight.ops.syncs import where_true
from boxsight.settings import check_range

_STRIDES = (8, 16, 32, 64, 128)
_USUAL_DISTANCE = 2.0  # in cells; from 0, half of them would start behind their ReLU


class Outputs(NamedTuple):
    logits: Tensor  # (B, N, C)
    centerness: Tensor  # (B, N): logits
    distances: Tensor  # (B, N, 4): in pixels
    points: Tensor  # (N, 2)
    strides: Tensor  # (N,)


class Fcos(Trainable):
    """Two towers of `depth` convolutions, which all the maps share.

    With `torchvision` it is that library's model: a plain pyramid, fixed batch norms, and locations
    at the cells' corners.
    """

    frozen = 2

    def __init__(
        self,
        backbone: str,
        width: int,
        depth: int,
        torchvision: bool = False,
        classes: int = 1,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        check_range("depth", depth, 0, 64)
        self.backbone = Backbone(backbone, _STRIDES[:3], pretrained, torchvision, torchvision)
        self.neck = FeaturePyramid(self.backbone.channels, width, len(_STRIDES), torchvision)
        self.dropout = nn.Dropout2d()
        self.class_tower, self.box_tower = _tower(width, depth), _tower(width, depth)
        self.class_head = predictor(nn.Conv2d(width, classes, 3, padding=1), [RARE])
        self.box_head = predictor(nn.Conv2d(width, 4, 3, padding=1), [_USUAL_DISTANCE])
        self.centerness_head = predictor(nn.Conv2d(width, 1, 3, padding=1))
        self.recipe = {"lr0": 0.0001 if torchvision else 0.003, "trunk_lr": 0.15}
        self.arguments = {
            "backbone": backbone,
            "width": width,
            "depth": depth,
            "torchvision": torchvision,
            "classes": classes,
        }
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        return decode(self._outputs(images), k, images.shape[1], images.shape[2])

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        logits, central, distances, points, strides = self._outputs(images)
        labels, boxes = assign_by_location(points, strides, targets)
        wanted = labels[..., None] == torch.arange(self.classes, device=labels.device)
        errors = focal(logits, wanted.float()).sum(2) * (labels != IGNORED)

        chosen = where_true(labels >= 0)
        counted, points = labels[chosen] >= 0, points.expand(len(labels), -1, -1)[chosen]
        boxes = or_unit(boxes[chosen], counted)
        misses = giou_loss(decode_distances(distances[chosen], points), boxes)
        # Above 0 even for a point that is beside its thin box, which would else never be found.
        quality = centerness(encode_distances(boxes, points)).clamp(min=0.1)
        losses = {
            "box": 2 * misses * counted,
            "class": errors,
            "center": binary_cross_entropy(central[chosen], quality) * counted,
        }
        count = counted.sum().clamp(min=len(labels))
        return {name: loss.sum() / count for name, loss in losses.items()}

    def trunk(self) -> list[nn.Module]:
        return self.backbone.stages()

    def adapt(self, task: Task) -> list[str]:
        keep_outputs(self.class_head, task.sources, RARE)
        self.arguments["classes"] = len(task.sources)
        return []

    def _outputs(self, images: Tensor) -> Outputs:
        maps = [self.dropout(level) for level in self.neck(self.backbone(images))]
        corners = self.arguments["torchvision"]
        steps: Sequence[Any] = corner_strides(maps, _STRIDES[0]) if corners else _STRIDES
        levels = []
        for level, stride, step in zip(maps, _STRIDES, steps, strict=True):
            features = self.box_tower(level)
            points = cell_centers(level, step, 0 if corners else 0.5)
            levels.append(
                Outputs(
                    by_anchor(self.class_head(self.class_tower(level)), self.classes),
                    by_anchor(self.centerness_head(features), 1).squeeze(2),
                    by_anchor(self.box_head(features), 4).relu() * stride,
                    points,
                    torch.full_like(points[:, 0], stride),
                )
            )
        axes = 1, 1, 1, 0, 0
        return Outputs(*map(torch.cat, zip(*levels, strict=True), axes))


def decode(outputs: Outputs, k: int, height: int, width: int) -> Candidates:
    """A score is the geometric mean of the class's chance and the centre-ness."""
    logits, central, distances, points, _ = outputs
    # The k best pairs of location and class all lie at the k best locations.
    _, rows = top_k(logits.amax(2).sigmoid() * central.sigmoid(), k)
    chances = gather_rows(logits, rows).sigmoid() * central.gather(1, rows).sigmoid()[..., None]
    boxes = decode_distances(gather_rows(distances, rows), torch.embedding(points, rows))
    return best_candidates(clip_boxes(boxes, width, height), chances.sqrt(), k)


def _tower(width: int, depth: int) -> nn.Sequential:
    """Group norms, since maps of such different sizes could not share a batch norm."""
    groups = width // 8 if width % 8 == 0 else 1
    blocks = (
        (nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(groups, width), nn.ReLU())
        for _ in range(depth)
    )
    return nn.Sequential(*(layer for block in blocks for layer in block))
