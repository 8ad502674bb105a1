"""Grid YOLO: one map, on which the cell that holds an object's centre predicts it.

It is the plain form of Redmon et al. (2016), with the k-means anchors of its second version.
`ops/grid.py` says what a cell predicts.

Shape letters: B images, A anchors a cell, C classes.
"""

import torch
from torch import Tensor, nn

from boxsight.choices import BoxLoss, CellLoss, GridStride
from boxsight.detectors.base import Task, Trainable
from boxsight.losses import logistic_cell_loss, squared_cell_loss
from boxsight.losses.boxes import or_unit, positive_offset_loss
from boxsight.nn.anchors import AnchorSet, AnchorSetting
from boxsight.nn.backbone import Backbone
from boxsight.nn.blocks import conv_block
from boxsight.nn.heads import RARE, by_anchor, keep_outputs, predictor
from boxsight.nn.necks import FeaturePyramid
from boxsight.ops import (
    BACKGROUND,
    Level,
    Targets,
    assign_by_iou,
    decode_grid,
    encode_grid,
    encode_offsets,
)
from boxsight.ops.candidates import Candidates, best_candidates
from boxsight.ops.offsets import MOST_GROWTH
from boxsight.ops.syncs import constant

_BOX_GAIN = 5.0  # the paper's
_FOUND = 0.5  # the IoU


class YoloGrid(Trainable):
    """A cell is `stride` px square.

    A `box_loss` of `mse` is the cell loss's own box terms, and any other takes their place.
    """

    frozen = 2

    def __init__(
        self,
        backbone: str,
        width: int,
        stride: GridStride,
        anchors: AnchorSetting,
        cell_loss: CellLoss = "logistic",
        box_loss: BoxLoss | None = None,
        classes: int = 1,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.stride, self.anchors = stride, AnchorSet(anchors, [stride])
        self.backbone = Backbone(backbone, [n for n in (8, 16, 32) if n >= stride], pretrained)
        self.neck = FeaturePyramid(self.backbone.channels, width, levels=1)
        self.hidden = nn.Sequential(conv_block(width, width), nn.Dropout2d())
        outputs = self.anchors.per_cell[0] * (5 + classes)
        self.head = predictor(nn.Conv2d(width, outputs, 1), [RARE / 2, *[0.0] * (4 + classes)])
        self.recipe = {"lr0": 0.005, "trunk_lr": 0.15}
        self.arguments = {
            "backbone": backbone,
            "width": width,
            "stride": stride,
            "anchors": self.anchors.shapes,
            "cell_loss": cell_loss,
            "box_loss": box_loss or ("mse" if cell_loss == "squared" else "ciou"),
            "classes": classes,
        }
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        return best_candidates(*decode_grid(self._activate(self._outputs(images)), self.stride), k)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        outputs = self._outputs(images)
        level = Level(outputs.shape[1], outputs.shape[2], self.stride)
        grid = self._activate(outputs)
        wanted = encode_grid(targets, level, self._shapes(outputs), self.classes)
        taken = wanted[..., 0] > 0  # (B, rows, columns, A)

        # Sizes are compared as logarithms, so that an error counts in proportion to its box.
        sizes = torch.where(taken[..., None], wanted[..., 3:5], 1).log()
        comparable = torch.cat([wanted[..., :3], sizes, wanted[..., 5:]], -1)
        logistic = self.arguments["cell_loss"] == "logistic"
        chances = outputs if logistic else grid
        parts = chances[..., :1], grid[..., 1:3], self._log_sizes(outputs), chances[..., 5:]
        cell_loss = logistic_cell_loss if logistic else squared_cell_loss
        terms = cell_loss(torch.cat(parts, -1), comparable)

        boxes, box = decode_grid(grid, self.stride)[0], _BOX_GAIN * terms[..., 1:5]
        if (name := self.arguments["box_loss"]) != "mse":
            real = taken.flatten(1)
            true = or_unit(decode_grid(wanted, self.stride)[0], real)
            # With the true box as the anchor, the offsets are the errors.
            box = positive_offset_loss(
                name, encode_offsets(or_unit(boxes, real), true), true, true, real
            )
        # A neighbour that has found an object is not punished for it, though that is not its job.
        owners = assign_by_iou(boxes, targets.boxes, _FOUND, crowd=targets.ignored)
        counted = taken | (owners == BACKGROUND).view_as(taken)
        losses = {"box": box, "object": terms[..., 0] * counted, "class": terms[..., 5:]}
        objects = taken.sum().clamp(min=len(taken))
        return {part: loss.sum() / objects for part, loss in losses.items()}

    def trunk(self) -> list[nn.Module]:
        return self.backbone.stages()

    def adapt(self, task: Task) -> list[str]:
        rows = [*range(5), *(5 + source if source >= 0 else -1 for source in task.sources)]
        keep_outputs(self.head, rows, RARE / 2, self.anchors.per_cell[0])
        notes = self.anchors.fit(task.shapes)
        self.arguments |= {"classes": len(task.sources), "anchors": self.anchors.shapes}
        return notes

    def _outputs(self, images: Tensor) -> Tensor:
        """The grid (B, rows, columns, A, 5 + C), before its activations."""
        (features,) = self.neck(self.backbone(images))
        outputs = by_anchor(self.head(self.hidden(features)), 5 + self.classes)
        return outputs.unflatten(1, (*features.shape[2:], self.anchors.per_cell[0]))

    def _activate(self, outputs: Tensor) -> Tensor:
        """A sigmoid keeps the centre within its cell. A size is free to exceed it."""
        sizes = self._log_sizes(outputs.clamp(-MOST_GROWTH, MOST_GROWTH)).exp()
        return torch.cat([outputs[..., :3].sigmoid(), sizes, outputs[..., 5:].sigmoid()], -1)

    def _log_sizes(self, outputs: Tensor) -> Tensor:
        """Of the height and the width, in cells. An output of 0 gives the anchor's own."""
        return outputs[..., 3:5] + (self._shapes(outputs).flip(1) / self.stride).log()

    def _shapes(self, like: Tensor) -> Tensor:
        return constant(self.anchors.shapes[0], like)
