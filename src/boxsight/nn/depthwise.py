"""Depthwise convolutions whose gradients are quick on a processor.

oneDNN has no tuned kernel for a strided one's input gradient in bf16, nor for the gradient of a
filter over 3x3. Its general code for those is half of a MobileNet's training step. Both can be put
as convolutions that it does have kernels for.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight


class DepthwiseConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.requires_grad and self.training):
            return super().forward(x)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        return _Depthwise.apply(x.to(dtype), self.weight.to(dtype), self.stride[0])


def use_quick_gradients(network: nn.Module) -> None:
    """Make each plain depthwise convolution of `network` a `DepthwiseConv`. No value changes."""
    for conv in network.modules():
        if type(conv) is nn.Conv2d and 1 < conv.groups == conv.in_channels == conv.out_channels:
            size, stride = conv.kernel_size[0], conv.stride[0]
            form = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.padding_mode
            plain = (size, size), (stride, stride), (size // 2, size // 2), (1, 1), "zeros"
            if form == plain and size % 2 and size >= 3 and conv.bias is None:
                conv.__class__ = DepthwiseConv


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return functional.conv2d(x, weight, None, stride, weight.shape[2] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (x, weight), stride = ctx.saved_tensors, ctx.stride
        spread = gradient
        if stride > 1:
            spread = torch.zeros_like(x)
            spread[..., ::stride, ::stride] = gradient
        pad = weight.shape[2] // 2
        of_input = functional.conv2d(spread, weight.flip(2, 3), None, 1, pad, 1, len(weight))
        wanted = ctx.needs_input_grad[1]
        return of_input, _filter_gradient(x, weight, gradient, stride) if wanted else None, None


def _filter_gradient(x: Tensor, weight: Tensor, gradient: Tensor, stride: int) -> Tensor:
    """A large filter is covered by 3x3 ones, each of which sees the input shifted."""
    channels, size, (height, width) = len(weight), weight.shape[2], x.shape[2:]
    small = channels, 1, 3, 3
    if size == 3:
        return conv2d_weight(x, small, gradient, stride, 1, 1, channels)
    padded, result = functional.pad(x, [size // 2] * 4), torch.empty_like(weight)
    for top, left in product([*range(0, size - 3, 3), size - 3], repeat=2):
        shifted = padded[..., top : top + height + 2, left : left + width + 2]
        part = conv2d_weight(shifted, small, gradient, stride, 0, 1, channels)
        result[..., top : top + 3, left : left + 3] = part
    return result
