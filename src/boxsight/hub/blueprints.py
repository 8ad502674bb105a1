"""The models that can be trained by name."""

from dataclasses import dataclass
from typing import Any

from boxsight.card import NmsRule, ResizeRule

DEFAULT_BLUEPRINT = "sight-n"
BLUEPRINT_RESIZE = ResizeRule("pad", (640, 640), multiple=32)

_SMALL = "mobilenetv4_conv_small.e2400_r224_in1k"


@dataclass(frozen=True)
class Blueprint:
    """A model that has yet to be trained. A timm backbone comes with ImageNet's weights."""

    family: str
    arguments: dict[str, Any]
    million_parameters: float
    gflops: float  # at 640 px square, with one class
    nms: NmsRule
    conf: float


def _sight(backbone: str, width: int, depth: int, parameters: float, gflops: float) -> Blueprint:
    arguments = {"backbone": backbone, "width": width, "depth": depth}
    return Blueprint("sight", arguments, parameters, gflops, NmsRule(0.5, True), conf=0.25)


BLUEPRINTS = {
    "sight-n": _sight(_SMALL, 64, 1, 1.8, 6.4),
    "sight-s": _sight("mobilenetv3_large_100.ra_in1k", 96, 2, 4.7, 13.7),
    "sight-m": _sight("resnet50.a1_in1k", 128, 2, 27, 86),
    "sliding-window": Blueprint(
        "sliding-window", {"width": 48}, 0.094, 11.7, NmsRule(0.4, True, 0.4), conf=0.5
    ),
    "yolo-grid": Blueprint(
        "yolo-grid",
        {"backbone": _SMALL, "width": 128, "stride": 16, "anchors": 3},
        1.7,
        4.1,
        NmsRule(0.45, True, 0.5),
        conf=0.25,
    ),
    "ssd": Blueprint(
        "ssd",
        {"backbone": _SMALL, "width": 64, "anchors": [[16, 16], [23, 23], [26, 14], [14, 26]]},
        1.6,
        4.0,
        NmsRule(0.45, True, 0.45),
        conf=0.4,
    ),
    "faster-rcnn": Blueprint(
        "faster-rcnn",
        {"backbone": _SMALL, "width": 64, "bins": 5, "anchors": [[24, 24], [34, 17], [17, 34]]},
        2.0,
        4.7,
        NmsRule(0.5, False, 0.5),
        conf=0.5,
    ),
    "cornernet": Blueprint(
        "cornernet", {"backbone": _SMALL, "width": 48}, 1.5, 8.7, NmsRule(0.5, True, 0.5), conf=0.3
    ),
    "centernet": Blueprint(
        "centernet", {"backbone": _SMALL, "width": 48}, 1.5, 7.1, NmsRule(None, True), conf=0.3
    ),
    "fcos": Blueprint(
        "fcos",
        {"backbone": _SMALL, "width": 64, "depth": 2},
        1.7,
        6.3,
        NmsRule(0.5, True),
        conf=0.45,
    ),
}
