"""YOLOv5: a CSP backbone and neck, and a head with a few anchors in every cell of each level.

Shape letters: B images, L levels, A anchors a cell, C classes, M chosen cells, G objects.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxsight.detectors.base import Task, Trainable
from boxsight.geometry import center_to_corners, ciou
from boxsight.losses import binary_cross_entropy
from boxsight.nn import csp
from boxsight.nn.heads import by_anchor, keep_outputs
from boxsight.ops.anchors import fit_anchors
from boxsight.ops.assignment import ENOUGH_MATCHED, Level, assign_by_shape, matched_share
from boxsight.ops.candidates import Candidates, best_candidates, gather_rows, top_k
from boxsight.ops.syncs import constant
from boxsight.ops.targets import Targets

Spec = dict[str, Any]  # {"block": a key of _BLOCKS, and that block's arguments}

ACTIVATIONS = ("SiLU", "Hardswish", "LeakyReLU", "ReLU", "ReLU6", "Mish", "Identity")
_BLOCKS: dict[str, Callable[..., nn.Module]] = {
    "Conv": csp.Conv,
    "Bottleneck": csp.Bottleneck,
    "C3": csp.C3,
    "BottleneckCSP": csp.BottleneckCSP,
    "PyramidPool": csp.PyramidPool,
    "Concat": csp.Concat,
    "Sequential": lambda parts: nn.Sequential(*map(_build, parts)),
    **{name: getattr(nn, name) for name in ("Conv2d", "BatchNorm2d", "Upsample", *ACTIVATIONS)},
}
_OBJECTNESS = 4  # an anchor's outputs are x, y, w, h, objectness, then the classes

_ANCHOR_LIMIT = 4.0  # a box can be at most (2 * 1) ** 2 times its anchor
_GAINS = {"box": 0.05, "object": 1.0, "class": 0.5}  # for three levels, 640 px and 80 classes
_THREE_LEVEL_BALANCE = (4.0, 1.0, 0.4)


def _build(spec: Spec) -> nn.Module:
    arguments = {
        name: _build(value) if isinstance(value, dict) else value
        for name, value in spec.items()
        if name != "block"
    }
    return _BLOCKS[spec["block"]](**arguments)


class YoloV5(Trainable):
    """`layers` run in order, and `sources[i]` lists the layers that layer i reads.

    The last entry of `sources` is for the head, which `head` holds the arguments of.
    """

    frozen = 3

    def __init__(
        self,
        layers: list[Spec],
        sources: list[list[int]],
        head: dict[str, Any],
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.arguments = {"layers": layers, "sources": sources, "head": head}
        self.recipe = {"lr0": 0.0008}
        for number, read in enumerate(sources[1:], 1):
            if not all(0 <= source < number for source in read):
                raise ValueError(f"layer {number} reads {read}, which do not all come before it")
        self.sources = sources
        self.model = nn.ModuleList([*map(_build, layers), Head(**head)])
        self.dropout = nn.Dropout2d()
        self.set_dropout(dropout)

    @property
    def head(self) -> "Head":
        return cast(Head, self.model[-1])

    def forward(self, images: Tensor, k: int) -> Candidates:
        return self.head(self._maps(images), k)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        maps = [self.dropout(level) for level in self._maps(images)]
        levels = [self.head.level_loss(n, level, targets) for n, level in enumerate(maps)]
        share = 3 / len(maps)
        return {
            name: gain * share * torch.stack([level[name] for level in levels]).sum()
            for name, gain in _GAINS.items()
        }

    @property
    def classes(self) -> int:
        return self.head.per_anchor - _OBJECTNESS - 1

    def trunk(self) -> list[nn.Module]:
        return list(self.model)[:-1]

    def adapt(self, task: Task) -> list[str]:
        self.head.change_classes(task.sources)
        notes = [] if task.shapes is None else self.head.refit_anchors(task.shapes)
        changed = {"classes": len(task.sources), "anchors": self.head.anchors.tolist()}
        self.arguments["head"] = self.arguments["head"] | changed
        return notes

    def output0(self) -> nn.Module:
        return _Output0(self)

    def _maps(self, images: Tensor) -> list[Tensor]:
        return self.after_stem(cast(csp.Conv, self.model[0]).on_pixels(images))

    def after_stem(self, first: Tensor) -> list[Tensor]:
        """The maps that the head reads, from the first layer's."""
        _, *body, _ = self.model
        maps = [first]
        for layer, sources in zip(body, self.sources[1:-1], strict=True):
            maps.append(layer(*(maps[source] for source in sources)))
        return [maps[source] for source in self.sources[-1]]


class _Output0(nn.Module):
    """Takes (B, 3, H, W) from 0 to 1, and gives every anchor's row, as `Head.every_row` has it."""

    def __init__(self, detector: YoloV5) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> Tensor:
        maps = self.detector.after_stem(self.detector.model[0](images))
        return torch.cat([self.detector.head.every_row(*level) for level in enumerate(maps)], 1)


class Head(nn.Module):
    """One 1x1 convolution a level. `anchors` (L, A, 2) are widths and heights in pixels."""

    anchors: Tensor

    def __init__(
        self, channels: list[int], strides: list[int], anchors: list[Any], classes: int
    ) -> None:
        super().__init__()
        self.strides, self.per_cell, self.per_anchor = strides, len(anchors[0]), 5 + classes
        self.register_buffer("anchors", torch.tensor(anchors).float(), persistent=False)
        outputs = self.per_cell * self.per_anchor
        self.m = nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs in channels)

    def forward(self, maps: list[Tensor], k: int) -> Candidates:
        # A score is at most its objectness. So only objectness is computed everywhere, and boxes
        # and classes, which are 99% of the outputs, only in the M cells where it is highest.
        convs = [conv for conv in self.m if isinstance(conv, nn.Conv2d)]
        dense = [self._objectness(conv, level) for conv, level in zip(convs, maps, strict=True)]
        objectness, cell = top_k(torch.cat(dense, 1), (k + self.per_cell - 1) // self.per_cell)

        # Every level answers for every chosen cell, and the level that owns it is kept.
        for number, (conv, level) in enumerate(zip(convs, maps, strict=True)):
            height, width = level.shape[2:]
            own_cell = cell.clamp(0, height * width - 1)
            features = gather_rows(level.permute(0, 2, 3, 1).flatten(1, 2), own_cell)
            own_logits = functional.linear(features, conv.weight.flatten(1), conv.bias)
            row = torch.div(own_cell, width, rounding_mode="trunc")
            own_place = torch.stack([own_cell - row * width, row, torch.full_like(row, number)], -1)
            if number == 0:
                logits, place = own_logits, own_place  # (B, M, A * (5 + C)) and (B, M, 3)
            else:
                reached = (cell >= 0)[..., None]
                logits = torch.where(reached, own_logits, logits)
                place = torch.where(reached, own_place, place)
            cell = cell - height * width

        sigma = logits.float().sigmoid().unflatten(2, (self.per_cell, self.per_anchor))
        scores = sigma[..., _OBJECTNESS, None] * sigma[..., _OBJECTNESS + 1 :]
        candidates = best_candidates(self._boxes(sigma, place), scores.flatten(1, 2), k)
        ceiling = torch.maximum(candidates.ceiling, objectness[:, -1].float().sigmoid())
        return candidates._replace(ceiling=ceiling)

    def every_row(self, number: int, level: Tensor) -> Tensor:
        """(B, A * H * W, 5 + C): the centre and size in pixels, objectness, and the classes."""
        height, width = level.shape[2:]
        logits = self.m[number](level).reshape(-1, self.per_cell, self.per_anchor, height * width)
        sigma = logits.transpose(2, 3).sigmoid()
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        cells = torch.stack([columns, rows], -1).flatten(0, 1).to(sigma)
        boxes = _centred(sigma, cells, self.strides[number], self.anchors[number, :, None])
        whole = torch.cat([boxes, sigma[..., _OBJECTNESS:]], -1)
        return whole.reshape(-1, self.per_cell * height * width, self.per_anchor)

    def _objectness(self, conv: nn.Conv2d, level: Tensor) -> Tensor:
        """The best logit among each cell's anchors: (B, H * W)."""
        assert conv.bias is not None
        rows = slice(_OBJECTNESS, None, self.per_anchor)
        return functional.conv2d(level, conv.weight[rows], conv.bias[rows]).flatten(2).amax(1)

    def _boxes(self, sigma: Tensor, place: Tensor) -> Tensor:
        """(B, M * A, 4), from outputs (B, M, A, 5 + C) and each cell's column, row and level."""
        cell, level = place[..., None, :2], place[..., 2]
        strides = constant(self.strides, level)[:, None]
        stride = functional.embedding(level, strides)[..., None]
        anchors = functional.embedding(level, self.anchors.flatten(1)).unflatten(2, (-1, 2))
        return _decode(sigma, cell, stride, anchors).flatten(1, 2)

    def level_loss(self, number: int, features: Tensor, targets: Targets) -> dict[str, Tensor]:
        """One level's losses, before their gains."""
        level = Level(features.shape[2], features.shape[3], self.strides[number])
        logits = by_anchor(self.m[number](features), self.per_anchor)  # (B, H * W * A, 5 + C)
        cells, used = assign_by_shape(self.anchors[number], level, targets, _ANCHOR_LIMIT)
        first_rows = (cells[..., 1:] * level.width + cells[..., :1]) * self.per_cell
        rows = (first_rows + torch.arange(self.per_cell, device=used.device)).flatten(1)
        chosen = gather_rows(logits, rows).view(*used.shape, -1)  # (B, G, 3, A, 5 + C)
        matches = used.sum().clamp(min=1)

        sigma = chosen[..., :4].sigmoid()
        boxes = _decode(sigma, cells[..., None, :], level.stride, self.anchors[number])
        overlap = ciou(boxes, targets.boxes[:, :, None, None])

        classes = chosen[..., _OBJECTNESS + 1 :]
        own = targets.labels[..., None] == torch.arange(classes.shape[-1], device=used.device)
        own = own[:, :, None, None].expand_as(classes).float()

        objectness, quality = logits[..., _OBJECTNESS], (overlap.detach() * used).flatten(1)
        wanted = torch.zeros_like(objectness).scatter_reduce(1, rows, quality, "amax")
        ignored = targets.ignored_cells(*level).repeat_interleave(self.per_cell, 1)
        balance = _THREE_LEVEL_BALANCE[number] if len(self.m) == 3 else 4 / 4**number
        # Means over a 640 px image's anchors and over 80 classes, whatever the true numbers are.
        anchors = len(logits) * self.per_cell * (640 / level.stride) ** 2
        return {
            "box": ((1 - overlap) * used).sum() / matches,
            "object": balance
            * _summed_errors(objectness, wanted, ~ignored | (wanted > 0))
            / anchors,
            "class": _summed_errors(classes, own, used[..., None]) / (80 * matches),
        }

    def change_classes(self, sources: Sequence[int]) -> None:
        """Keep every anchor's box and objectness, and those classes that `sources` names."""
        kept = [*range(_OBJECTNESS + 1), *(_OBJECTNESS + 1 + n if n >= 0 else -1 for n in sources)]
        equally_likely = -math.log(max(len(sources) - 1, 0.1))
        for conv in self.m:
            keep_outputs(conv, kept, equally_likely, self.per_cell)
        self.per_anchor = len(kept)

    def refit_anchors(self, shapes: Tensor) -> list[str]:
        """If too many of `shapes` (N, 2) match no anchor, cluster them into anchors that do."""
        if (before := matched_share(shapes, self.anchors, _ANCHOR_LIMIT)) >= ENOUGH_MATCHED:
            return []
        anchors = fit_anchors(shapes, self.anchors.numel() // 2).view_as(self.anchors)
        if (after := matched_share(shapes, anchors, _ANCHOR_LIMIT)) <= before:
            return [f"The anchors match only {before:.0%} of the objects, and new ones no more"]
        self.anchors = anchors
        return [
            f"The anchors matched {before:.0%} of the objects; refitted, they match {after:.0%}"
        ]


def _decode(sigma: Tensor, cell: Tensor, stride: Tensor | int, anchors: Tensor) -> Tensor:
    return center_to_corners(_centred(sigma, cell, stride, anchors))


def _centred(sigma: Tensor, cell: Tensor, stride: Tensor | int, anchors: Tensor) -> Tensor:
    center = (2 * sigma[..., :2] - 0.5 + cell) * stride
    root = 2 * sigma[..., 2:4]  # not squared by a power, which ONNX cannot take back to opset 12
    return torch.cat([center, root * root * anchors], -1)


def _summed_errors(logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
    return (binary_cross_entropy(logits, wanted) * counted).sum()
