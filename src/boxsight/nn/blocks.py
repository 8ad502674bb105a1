"""Small parts that necks and heads are made of."""

from torch import nn

from boxsight.nn.csp import Bottleneck, Conv


def conv_block(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Conv:
    """Convolution, batch norm and ReLU, which of all activations costs a processor least."""
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return Conv(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def residual(width: int) -> Bottleneck:
    """Two 3x3 blocks, with a shortcut around them."""
    return Bottleneck(conv_block(width, width), conv_block(width, width), add=True)
