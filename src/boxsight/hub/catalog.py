"""The models that can be loaded or trained by name."""

from dataclasses import dataclass
from typing import Any, Literal

from boxsight.card import NmsRule, ResizeRule

DEFAULT_MODEL = "detr-r50"
DEFAULT_BLUEPRINT = "sight-n"


@dataclass(frozen=True)
class Entry:
    """A published model. The figures are its publisher's; `ap` is on COCO val2017."""

    name: str
    host: Literal["huggingface", "yolov5"]
    address: str  # a repository id, or the name of a file in YOLOv5's release
    licence: str
    million_parameters: float
    input_size: int
    ap: float
    sha256: str | None = None


def _dfine(size: str, word: str, parameters: float, ap: float) -> Entry:
    repository = f"ustc-community/dfine-{word}-coco"
    return Entry(f"dfine-{size}", "huggingface", repository, "Apache-2.0", parameters, 640, ap)


def _yolov5(size: str, parameters: float, ap: float, sha256: str | None = None) -> Entry:
    name, pixels = f"yolov5{size}", 1280 if size.endswith("6") else 640
    return Entry(name, "yolov5", f"{name}.pt", "GPL-3.0", parameters, pixels, ap, sha256)


_ENTRIES = (
    Entry("detr-r50", "huggingface", "facebook/detr-resnet-50", "Apache-2.0", 41, 800, 42.0),
    _dfine("n", "nano", 4, 42.8),
    _dfine("s", "small", 10, 48.5),
    _dfine("m", "medium", 19, 52.3),
    _dfine("l", "large", 31, 54.0),
    _dfine("x", "xlarge", 62, 55.8),
    _yolov5("n", 1.9, 28.0, "4f180cf23ba0717ada0badd6c685026d73d48f184d00fc159c2641284b2ac0a3"),
    _yolov5("s", 7.2, 37.4, "8b3b748c1e592ddd8868022e8732fde20025197328490623cc16c6f24d0782ee"),
    _yolov5("m", 21.2, 45.4, "61d933360ba5a7733a36764996c800287d973889d875227f5beedd2473a97a56"),
    _yolov5("l", 46.5, 49.0),
    _yolov5("x", 86.7, 50.7),
    _yolov5("n6", 3.2, 36.0),
    _yolov5("s6", 12.6, 44.8),
    _yolov5("m6", 35.7, 51.3),
    _yolov5("l6", 76.8, 53.7),
    _yolov5("x6", 140.7, 55.0),
)
CATALOG = {entry.name: entry for entry in _ENTRIES}


@dataclass(frozen=True)
class Blueprint:
    """A model that has yet to be trained. Its backbone comes with ImageNet's weights."""

    family: str
    arguments: dict[str, Any]
    million_parameters: float
    resize: ResizeRule
    nms: NmsRule
    conf: float


def _sight(backbone: str, width: int, depth: int, parameters: float) -> Blueprint:
    arguments = {"backbone": backbone, "width": width, "depth": depth}
    resize = ResizeRule("pad", (640, 640), multiple=32)
    return Blueprint("sight", arguments, parameters, resize, NmsRule(0.5, True), conf=0.25)


BLUEPRINTS = {
    "sight-n": _sight("mobilenetv4_conv_small.e2400_r224_in1k", 64, 1, 1.8),
    "sight-s": _sight("mobilenetv3_large_100.ra_in1k", 96, 2, 4.7),
    "sight-m": _sight("resnet50.a1_in1k", 128, 2, 27),
}
