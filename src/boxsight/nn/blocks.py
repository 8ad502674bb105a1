"""Small parts that necks and heads are made of."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from boxsight.nn.csp import Conv


def conv_block(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Conv:
    """Convolution, batch norm and ReLU, which of all activations costs a processor least."""
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return Conv(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


@torch.no_grad()
def with_outputs(conv: nn.Conv2d, sources: Sequence[int], new_bias: float) -> nn.Conv2d:
    """A 1x1 convolution whose outputs are `conv`'s `sources`. -1 is a new, constant one."""
    assert conv.bias is not None
    rows: Tensor = torch.tensor(sources)
    result = nn.Conv2d(conv.in_channels, len(rows), 1)
    result.weight = nn.Parameter(conv.weight[rows] * (rows >= 0)[:, None, None, None])
    result.bias = nn.Parameter(torch.where(rows >= 0, conv.bias[rows], new_bias))
    return result
