"""The sliding window: a classifier of small crops, run over an image at many sizes.

The classifier's dense layers are made convolutions, so one pass scores every window of an image. As
in OverFeat (Sermanet et al., 2013) it also moves each window's box, since few objects are square.

Shape letters: B images, N windows of all levels, C classes.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxsight.choices import BoxLoss
from boxsight.detectors.base import Task, Trainable
from boxsight.losses import multibox_loss
from boxsight.media.resize import PADDING
from boxsight.nn.backbone import Backbone
from boxsight.nn.heads import RARE, by_anchor, keep_softmax_classes, predictor
from boxsight.ops import (
    Targets,
    anchor_grid,
    anchor_targets,
    decode_offsets,
    slide_windows,
    to_convolutional,
)
from boxsight.ops.candidates import Candidates, best_candidates
from boxsight.settings import check_range

_BOX_SIDE = 16  # the box in the middle of a window; the rest is its surroundings
_MOST_LEVELS = 20
_SCALE_JITTER = 1.3  # room for objects a little larger or smaller than any in the dataset


class SlidingWindow(Trainable):
    """Level n of the pyramid is the image at 1 / sqrt(2) ** n. `levels` are the first and the last.

    The classifier is a small one with no padding or, if `backbone` names one, the start of a timm
    network. That sees past its window's edge, so going `one_by_one` then gives other numbers.
    """

    def __init__(
        self,
        width: int,
        backbone: str | None = None,
        levels: Sequence[int] = (0, 9),
        box_loss: BoxLoss = "smooth-l1",
        classes: int = 1,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        check_range("the last level", levels[1], levels[0], _MOST_LEVELS)
        self.backbone = (
            Backbone(backbone, [8], pretrained, fixed_norms=True) if backbone else _Unpadded(width)
        )
        self.window, self.stride = (32, 8) if backbone else (30, 4)
        patch = self.backbone.channels[0], 4, 4  # what the backbone makes of one window
        dense = nn.Sequential(
            nn.Flatten(),
            nn.Linear(math.prod(patch), 2 * width),
            nn.ReLU(inplace=True),
        )
        self.hidden, self.dropout = to_convolutional(dense, patch), nn.Dropout2d()
        self.class_head = predictor(nn.Conv2d(2 * width, 1 + classes, 1), [0.0, *[RARE] * classes])
        self.box_head = predictor(nn.Conv2d(2 * width, 4, 1))
        self.recipe = {"lr0": 0.002, "trunk_lr": 0.15} if backbone else {"lr0": 0.005}
        self.arguments = {
            "backbone": backbone,
            "width": width,
            "levels": list(levels),
            "box_loss": box_loss,
            "classes": classes,
        }
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        logits, offsets, windows = self.windows(images)
        return best_candidates(decode_offsets(offsets, windows), logits.softmax(2)[..., 1:], k)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Every window is a crop to learn from, but of the background only the hardest count."""
        logits, offsets, windows = self.windows(images)
        wanted = anchor_targets(windows, targets, high=0.55, low=0.45)
        return multibox_loss(logits, offsets, windows, wanted, self.arguments["box_loss"])

    def classify(self, pixels: Tensor) -> Tensor:
        """Each window's logits and offsets: (B, 3, H, W) gives (B, 1 + C + 4, rows, columns)."""
        (features,) = self.backbone(pixels.permute(0, 2, 3, 1))
        hidden = self.dropout(self.hidden(features))
        return torch.cat([self.class_head(hidden), self.box_head(hidden)], 1)

    def pyramid(self, images: Tensor) -> list[tuple[Tensor, float]]:
        """Each level's pixels (B, 3, h, w), and how many of the image's one of them spans."""
        first, last = self.arguments["levels"]
        whole = images.permute(0, 3, 1, 2).float()
        size = [side * 23 // 32 for side in whole.shape[2:]]  # about 1 / sqrt(2), in whole pixels
        levels = [(whole, 1.0), (functional.interpolate(whole, size, mode="bilinear"), 32 / 23)]
        while len(levels) <= last:
            pixels, scale = levels[-2]
            levels.append((functional.avg_pool2d(pixels, 2, ceil_mode=True), 2 * scale))
        return levels[first : last + 1]

    def trunk(self) -> list[nn.Module]:
        return self.backbone.stages()

    def adapt(self, task: Task) -> list[str]:
        keep_softmax_classes(self.class_head, task.sources)
        self.arguments["classes"] = len(task.sources)
        if task.shapes is None:
            return []
        sides = task.shapes.prod(1).sqrt()
        small, large = sides.kthvalue(len(sides) // 50 + 1).values.item(), sides.max().item()
        first, last = (
            min(max(round(2 * math.log2(side / _BOX_SIDE)), 0), _MOST_LEVELS)
            for side in (small / _SCALE_JITTER, large * _SCALE_JITTER)
        )
        self.arguments["levels"] = [first, last]
        least, most = (_BOX_SIDE * math.sqrt(2) ** level for level in (first, last))
        return [f"Windows are for objects of {least:.0f} to {most:.0f} px"]

    def windows(self, images: Tensor, one_by_one: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Logits (B, N, 1 + C) with the background first, offsets (B, N, 4) and boxes (N, 4).

        `one_by_one` cuts out each window and classifies it alone, to compare with.
        """
        # A margin centres the first window on the first cell, and lets one cover the last.
        margin = (self.window - self.stride) // 2
        rows, boxes = [], []
        for pixels, scale in self.pyramid(images):
            pixels = functional.pad(
                pixels, (margin, margin + self.stride - 1) * 2, value=PADDING[0]
            )
            if one_by_one:
                outputs = slide_windows(self.classify, pixels, self.window, self.stride)
            else:
                outputs = self.classify(pixels)
            rows.append(by_anchor(outputs, outputs.shape[1]))
            square = torch.full((1, 2), _BOX_SIDE * scale, device=images.device)
            boxes.append(
                anchor_grid(square, outputs.shape[2], outputs.shape[3], self.stride * scale)
            )
        logits, offsets = torch.cat(rows, 1).split([1 + self.classes, 4], 2)
        return logits, offsets, torch.cat(boxes)


class _Unpadded(nn.Module):
    """Makes a map of 4x4 of a crop of 30x30. One stride and one pool put the windows 4 px apart."""

    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = -(-width // 3), -(-2 * width // 3)
        self.channels = [width]
        self.layers = nn.Sequential(
            nn.Sequential(nn.Conv2d(3, first, 4, stride=2), nn.ReLU(inplace=True)),
            nn.Sequential(nn.Conv2d(first, second, 3), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
            nn.Sequential(nn.Conv2d(second, width, 3), nn.ReLU(inplace=True)),
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.layers((images / 64 - 2).permute(0, 3, 1, 2))]

    def stages(self) -> list[nn.Module]:
        return list(self.layers)
