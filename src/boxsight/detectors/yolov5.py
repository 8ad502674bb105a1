"""YOLOv5: a CSP backbone and neck, and a head with a few anchors in every cell of each level.

Shape letters: B images, L levels, A anchors a cell, C classes, M chosen cells.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxsight.detectors.base import Detector
from boxsight.geometry import center_to_corners
from boxsight.nn import csp
from boxsight.ops.candidates import Candidates, best_candidates, gather_rows, top_k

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


def _build(spec: Spec) -> nn.Module:
    arguments = {
        name: _build(value) if isinstance(value, dict) else value
        for name, value in spec.items()
        if name != "block"
    }
    return _BLOCKS[spec["block"]](**arguments)


class YoloV5(Detector):
    """`layers` run in order, and `sources[i]` lists the layers that layer i reads.

    The last entry of `sources` is for the head, which `head` holds the arguments of.
    """

    def __init__(self, layers: list[Spec], sources: list[list[int]], head: dict[str, Any]) -> None:
        super().__init__()
        self.sources = sources
        self.model = nn.ModuleList([*map(_build, layers), Head(**head)])

    def forward(self, images: Tensor, k: int) -> Candidates:
        stem, *body, head = self.model
        assert isinstance(stem, csp.Conv)
        maps = [stem.on_pixels(images)]
        for layer, sources in zip(body, self.sources[1:-1], strict=True):
            maps.append(layer(*(maps[source] for source in sources)))
        return head([maps[source] for source in self.sources[-1]], k)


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

    def _objectness(self, conv: nn.Conv2d, level: Tensor) -> Tensor:
        """The best logit among each cell's anchors: (B, H * W)."""
        assert conv.bias is not None
        rows = slice(_OBJECTNESS, None, self.per_anchor)
        return functional.conv2d(level, conv.weight[rows], conv.bias[rows]).flatten(2).amax(1)

    def _boxes(self, sigma: Tensor, place: Tensor) -> Tensor:
        """(B, M * A, 4), from outputs (B, M, A, 5 + C) and each cell's column, row and level."""
        cell, level = place[..., None, :2], place[..., 2]
        strides = torch.tensor(self.strides, device=sigma.device)[:, None]
        stride = functional.embedding(level, strides)[..., None]
        anchors = functional.embedding(level, self.anchors.flatten(1)).unflatten(2, (-1, 2))
        center = (2 * sigma[..., :2] - 0.5 + cell) * stride
        size = (2 * sigma[..., 2:4]) ** 2 * anchors
        return center_to_corners(torch.cat([center, size], -1)).flatten(1, 2)
