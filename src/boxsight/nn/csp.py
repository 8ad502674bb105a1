"""The blocks of cross-stage partial networks.

Each is given its parts and does not make them, so any width or depth that a file holds can be
built. The parts' names are those that YOLOv5's checkpoints use.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Module):
    """Convolution, batch norm, activation."""

    def __init__(self, conv: nn.Conv2d, bn: nn.Module, act: nn.Module) -> None:
        super().__init__()
        self.conv, self.bn, self.act = conv, bn, act

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))

    def on_pixels(self, images: Tensor) -> Tensor:
        """This block on uint8 images (B, H, W, 3), as if they were (B, 3, H, W) over 255."""
        conv = self.conv
        weight, stride, padding = conv.weight / 255, conv.stride, tuple(map(int, conv.padding))
        # Three channels fill vector registers badly. Two neighbouring pixels are already six
        # channels in memory, and reading them so makes the whole of YOLOv5n 8% faster.
        if weight.shape[3] % 2 == stride[1] % 2 == padding[1] % 2 == 0:
            images = images.flatten(2).unflatten(2, (-1, 6))
            weight = weight.unflatten(3, (-1, 2)).permute(0, 4, 1, 2, 3).flatten(1, 2)
            stride, padding = (stride[0], stride[1] // 2), (padding[0], padding[1] // 2)
        x = images.permute(0, 3, 1, 2).to(weight.dtype)
        return self.act(self.bn(functional.conv2d(x, weight, conv.bias, stride, padding)))


class Bottleneck(nn.Module):
    """Two convolutions, with a shortcut around them if `add`."""

    def __init__(self, cv1: Conv, cv2: Conv, add: bool) -> None:
        super().__init__()
        self.cv1, self.cv2, self.add = cv1, cv2, add

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.add else y


class C3(nn.Module):
    """A branch of bottlenecks, joined with a branch that passes them by."""

    def __init__(self, cv1: Conv, cv2: Conv, cv3: Conv, m: nn.Module) -> None:
        super().__init__()
        self.cv1, self.cv2, self.cv3, self.m = cv1, cv2, cv3, m

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class BottleneckCSP(nn.Module):
    """`C3`'s forerunner, whose two branches share one batch norm and activation."""

    def __init__(self, **parts: nn.Module) -> None:
        super().__init__()
        self.cv1, self.cv2, self.cv3, self.cv4 = (parts[f"cv{i}"] for i in (1, 2, 3, 4))
        self.m, self.bn, self.act = parts["m"], parts["bn"], parts["act"]

    def forward(self, x: Tensor) -> Tensor:
        joined = torch.cat([self.cv3(self.m(self.cv1(x))), self.cv2(x)], 1)
        return self.cv4(self.act(self.bn(joined)))


class PyramidPool(nn.Module):
    """Joins a map with its maxima over growing windows, such as 5, 9 and 13."""

    def __init__(self, cv1: Conv, cv2: Conv, windows: list[int]) -> None:
        super().__init__()
        self.cv1, self.cv2 = cv1, cv2
        # A maximum of maxima widens the window, so each small pool builds on the one before.
        self.steps = [after - before + 1 for before, after in pairwise([1, *windows])]

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.cv1(x)]
        for step in self.steps:
            maps.append(functional.max_pool2d(maps[-1], step, 1, step // 2))
        return self.cv2(torch.cat(maps, 1))


class Concat(nn.Module):
    """Joins maps along their channels."""

    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, 1)
