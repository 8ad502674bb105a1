"""The hourglass network (Newell et al., 2016): down to a coarse map and back, with shortcuts."""

from torch import Tensor, nn
from torch.nn import functional

from boxsight.nn.blocks import conv_block, residual

HOURGLASS = "hourglass"


class Hourglass(nn.Module):
    """Takes uint8 images (B, H, W, 3), and gives one map of `width` channels at stride 4."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.channels = [width]
        self.stem = nn.Sequential(
            conv_block(3, width // 2, stride=2), conv_block(width // 2, width, stride=2)
        )
        self.body = _Level([width, 2 * width, 3 * width, 4 * width])

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.body(self.stem((images / 64 - 2).permute(0, 3, 1, 2)))]

    def stages(self) -> list[nn.Module]:
        return [*self.stem, self.body]


class _Level(nn.Module):
    """One path stays at this scale, and the other goes through a smaller hourglass."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        outer, inner, *deeper = widths
        self.across = residual(outer)
        self.below = nn.Sequential(
            conv_block(outer, inner, stride=2),
            _Level([inner, *deeper]) if deeper else residual(inner),
            conv_block(inner, outer),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.across(x) + functional.interpolate(self.below(x), scale_factor=2.0)
