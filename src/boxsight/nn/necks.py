"""Necks, which mix a backbone's maps."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from boxsight.nn.blocks import conv_block, residual


class PathAggregation(nn.Module):
    """Meaning flows down the pyramid, and then detail flows back up. Every map gets `width`.

    Each has `depth` blocks on the way down. The finest has been through the fewest layers of the
    backbone, and gets one convolution more.
    """

    def __init__(self, channels: Sequence[int], width: int, depth: int) -> None:
        super().__init__()

        def blocks() -> nn.Module:
            return nn.Sequential(*(residual(width) for _ in range(depth)))

        self.lateral = nn.ModuleList(conv_block(inputs, width, 1) for inputs in channels)
        finest = nn.Sequential(conv_block(width, width), blocks())
        self.down = nn.ModuleList([finest, *(blocks() for _ in channels[1:])])
        self.shrink = nn.ModuleList(conv_block(width, width, stride=2) for _ in channels[1:])
        self.up = nn.ModuleList(conv_block(width, width) for _ in channels[1:])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [conv(level) for conv, level in zip(self.lateral, maps, strict=True)]
        maps[-1] = self.down[-1](maps[-1])
        for index in reversed(range(len(maps) - 1)):
            coarse = functional.interpolate(maps[index + 1], scale_factor=2.0)
            maps[index] = self.down[index](maps[index] + coarse)
        for index, (shrink, mix) in enumerate(zip(self.shrink, self.up, strict=True)):
            maps[index + 1] = mix(maps[index + 1] + shrink(maps[index]))
        return maps


class FeaturePyramid(nn.Module):
    """Each map gets the sum of the coarser ones, and `width` channels (Lin et al., 2017).

    It gives `levels` maps: the finest alone if that is fewer than it takes, and ever coarser ones
    if more. With `plain` it has no batch norm or activation, as in the paper. With `mixes`, each
    sum goes through a block before it is passed down, which lets a fine map see far.
    """

    def __init__(
        self,
        channels: Sequence[int],
        width: int,
        levels: int,
        plain: bool = False,
        mixes: bool = False,
    ) -> None:
        super().__init__()

        def conv(inputs: int, size: int) -> nn.Module:
            if plain:
                return nn.Conv2d(inputs, width, size, padding=size // 2)
            return conv_block(inputs, width, size)

        self.lateral = nn.ModuleList(conv(inputs, 1) for inputs in channels)
        self.mix = nn.ModuleList(residual(width) if mixes else nn.Identity() for _ in channels[1:])
        self.smooth = nn.ModuleList(conv(width, 3) for _ in channels[:levels])
        # These may come to a single cell, of which a batch norm could take no statistics.
        further = range(levels - len(channels))
        self.coarser = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for _ in further)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [conv(level) for conv, level in zip(self.lateral, maps, strict=True)]
        for index in reversed(range(len(maps) - 1)):
            coarse = self.mix[index](maps[index + 1])
            maps[index] = maps[index] + functional.interpolate(coarse, scale_factor=2.0)
        maps = [conv(level) for conv, level in zip(self.smooth, maps, strict=False)]
        for number, conv in enumerate(self.coarser):
            maps.append(conv(maps[-1].relu() if number else maps[-1]))
        return maps
