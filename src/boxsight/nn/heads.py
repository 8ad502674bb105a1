"""A head's last layer: making it, reading it anchor by anchor, and changing its classes."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

Layer = TypeVar("Layer", nn.Conv2d, nn.Linear)

RARE = math.log(0.002)  # the logit that a class starts at, since nearly everything is background
RARE_PEAK = -4.0  # likewise on a heat map, where one cell an object has to lift it


def predictor(layer: Layer, biases: Sequence[float] = (0.0,)) -> Layer:
    """`layer`, made to start out close to `biases`, which repeat for each anchor."""
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.tensor(biases).repeat(len(layer.weight) // len(biases)))
    return layer


def by_anchor(outputs: Tensor, each: int) -> Tensor:
    """A map (B, A * each, H, W) as float32 rows (B, H * W * A, each), in `anchor_grid`'s order."""
    return outputs.permute(0, 2, 3, 1).reshape(outputs.shape[0], -1, each).float()


@torch.no_grad()
def keep_outputs(layer: nn.Module, rows: Sequence[int], new_bias: float, anchors: int = 1) -> None:
    """Leave each anchor of `layer` those of its outputs that `rows` lists.

    -1 is a new output, which is `new_bias` whatever the input.
    """
    assert isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None
    kept = torch.tensor(rows)
    weight, bias = (old.unflatten(0, (anchors, -1))[:, kept] for old in (layer.weight, layer.bias))
    weight[:, kept < 0], bias[:, kept < 0] = 0, new_bias
    layer.weight, layer.bias = nn.Parameter(weight.flatten(0, 1)), nn.Parameter(bias.flatten())
    setattr(layer, "out_features" if weight.ndim == 3 else "out_channels", len(layer.bias))


@torch.no_grad()
def keep_softmax_classes(layer: nn.Module, sources: Sequence[int], anchors: int = 1) -> None:
    """Leave `layer` its background, and the classes that `sources` lists.

    A new class, -1, starts as a small share of the background, so the others' scores hardly move.
    """
    keep_outputs(layer, [0, *(source + 1 for source in sources)], 0.0, anchors)
    new = torch.tensor([False, *(source < 0 for source in sources)]).repeat(anchors)
    layer.get_parameter("bias").add_(RARE * new)
