"""The one fine map that heat maps are made from."""

from torch import nn

from boxsight.nn.backbone import Backbone
from boxsight.nn.hourglass import HOURGLASS, Hourglass
from boxsight.nn.necks import FeaturePyramid

STRIDE = 4


def fine_map(name: str, width: int, pretrained: bool) -> tuple[Backbone | Hourglass, nn.Sequential]:
    """A backbone and a neck that give a map of `width` channels. An hourglass needs no neck."""
    if name == HOURGLASS:
        return Hourglass(width), nn.Sequential()
    backbone = Backbone(name, [STRIDE, 8, 16, 32], pretrained)
    return backbone, nn.Sequential(FeaturePyramid(backbone.channels, width, 1, mixes=True))
