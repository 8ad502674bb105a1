"""SSD300's body: VGG-16 with its dense layers made convolutions, and four small stages after it."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

SIDE = 300  # at which the last map is one cell
_MEAN = (0.48235 * 255, 0.45882 * 255, 0.40784 * 255)


class SsdVgg(nn.Module):
    """Takes uint8 images (B, H, W, 3), and gives maps of 38, 19, 10, 5, 3 and 1 cells at 300 px."""

    channels = (512, 1024, 512, 256, 256, 256)
    strides = (8, 16, 32, 64, 100, 300)
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(_MEAN), persistent=False)
        self.gain = nn.Parameter(torch.full((512,), 20.0))
        self.blocks = nn.ModuleList(
            [
                nn.Sequential(*_convs(3, 64, 64), nn.MaxPool2d(2)),
                nn.Sequential(*_convs(64, 128, 128), nn.MaxPool2d(2)),
                nn.Sequential(
                    *_convs(128, 256, 256, 256),
                    nn.MaxPool2d(2, ceil_mode=True),
                    *_convs(256, 512, 512, 512),
                ),
                nn.Sequential(
                    nn.MaxPool2d(2),
                    *_convs(512, 512, 512, 512),
                    nn.MaxPool2d(3, 1, 1),
                    *_conv(512, 1024, 3, padding=6, dilation=6),
                    *_conv(1024, 1024, 1),
                ),
                nn.Sequential(*_conv(1024, 256, 1), *_conv(256, 512, 3, stride=2, padding=1)),
                nn.Sequential(*_conv(512, 128, 1), *_conv(128, 256, 3, stride=2, padding=1)),
                nn.Sequential(*_conv(256, 128, 1), *_conv(128, 256, 3)),
                nn.Sequential(*_conv(256, 128, 1), *_conv(128, 256, 3)),
            ]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        lack: list[Any] = [torch.sym_max(SIDE - side, 0) for side in images.shape[1:3]]
        maps = [
            functional.pad(images - self.mean, (0, 0, 0, lack[1], 0, lack[0])).permute(0, 3, 1, 2)
        ]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        # The first map's values are far larger than the others', so they get a learnt length.
        return [functional.normalize(maps[3]) * self.gain[:, None, None], *maps[4:]]

    def spacings(self, maps: list[Tensor]) -> list[float | tuple[float, float]]:
        """How far apart each map's cells lie. The last two do not pad, so theirs varies."""
        height, width = (cells * SIDE / 38 for cells in maps[0].shape[2:])
        spread = [(height / map.shape[2], width / map.shape[3]) for map in maps[4:]]
        return [*self.strides[:4], *spread]

    def stages(self) -> list[nn.Module]:
        return list(self.blocks)


def _conv(
    inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0, dilation: int = 1
) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, padding, dilation), nn.ReLU(inplace=True)]


def _convs(*channels: int) -> list[nn.Module]:
    return [layer for pair in pairwise(channels) for layer in _conv(*pair, 3, padding=1)]
