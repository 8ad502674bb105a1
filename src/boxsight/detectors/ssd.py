"""SSD: every anchor of several maps is classified and moved, in one shot (Liu et al., 2016).

Shape letters: B images, N anchors of all maps, C classes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from boxsight.choices import BoxLoss
from boxsight.detectors.base import Task, Trainable
from boxsight.geometry import clip_boxes
from boxsight.losses import multibox_loss
from boxsight.nn.anchors import AnchorSet, AnchorSetting
from boxsight.nn.backbone import Backbone
from boxsight.nn.heads import RARE, by_anchor, keep_softmax_classes, predictor
from boxsight.nn.necks import FeaturePyramid
from boxsight.nn.vgg import SIDE, SsdVgg
from boxsight.ops import Targets, anchor_targets, decode_offsets
from boxsight.ops.candidates import Candidates, best_candidates

_STRIDES = (8, 16, 32, 64, 128)


class Ssd(Trainable):
    """On a timm `backbone` and a feature pyramid of `width` channels, or else the paper's VGG."""

    frozen = 2

    def __init__(
        self,
        anchors: AnchorSetting,
        backbone: str | None = None,
        width: int = 64,
        box_loss: BoxLoss = "smooth-l1",
        classes: int = 1,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = Backbone(backbone, _STRIDES[:3], pretrained) if backbone else SsdVgg()
        channels: Sequence[int] = self.backbone.channels
        self.neck = FeaturePyramid(channels, width, len(_STRIDES)) if backbone else nn.Identity()
        channels = [width] * len(_STRIDES) if backbone else channels
        self.anchors = AnchorSet(anchors, _STRIDES if backbone else SsdVgg.strides)
        self.dropout = nn.Dropout2d()

        def heads(biases: list[float]) -> nn.ModuleList:
            return nn.ModuleList(
                predictor(nn.Conv2d(inputs, count * len(biases), 3, padding=1), biases)
                for inputs, count in zip(channels, self.anchors.per_cell, strict=True)
            )

        self.class_heads, self.box_heads = heads([0.0, *[RARE] * classes]), heads([0.0] * 4)
        self.arguments = {"anchors": self.anchors.shapes, "box_loss": box_loss, "classes": classes}
        if backbone:
            self.arguments |= {"backbone": backbone, "width": width}
            self.recipe = {"lr0": 0.003, "trunk_lr": 0.15}
        else:  # with no batch norm, large steps would wreck it
            self.recipe, self.least_side = {"lr0": 0.0002, "trunk_lr": 0.25}, SIDE
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        logits, offsets, anchors = self._outputs(images)
        boxes = clip_boxes(decode_offsets(offsets, anchors), images.shape[2], images.shape[1])
        return best_candidates(boxes, logits.softmax(2)[..., 1:], k)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        logits, offsets, anchors = self._outputs(images)
        wanted = anchor_targets(anchors, targets, high=0.5)
        return multibox_loss(logits, offsets, anchors, wanted, self.arguments["box_loss"])

    def trunk(self) -> list[nn.Module]:
        return self.backbone.stages()

    def adapt(self, task: Task) -> list[str]:
        for head, count in zip(self.class_heads, self.anchors.per_cell, strict=True):
            keep_softmax_classes(head, task.sources, count)
        notes = self.anchors.fit(task.shapes)
        self.arguments |= {"classes": len(task.sources), "anchors": self.anchors.shapes}
        return notes

    def _outputs(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits (B, N, 1 + C) with the background first, offsets (B, N, 4) and anchors (N, 4)."""
        maps = [self.dropout(level) for level in self.neck(self.backbone(images))]

        def predict(heads: nn.ModuleList, each: int) -> Tensor:
            pairs = zip(heads, maps, strict=True)
            return torch.cat([by_anchor(head(level), each) for head, level in pairs], 1)

        strides = self.backbone.spacings(maps) if isinstance(self.backbone, SsdVgg) else None
        anchors = torch.cat(self.anchors.on(maps, strides))
        return predict(self.class_heads, 1 + self.classes), predict(self.box_heads, 4), anchors
