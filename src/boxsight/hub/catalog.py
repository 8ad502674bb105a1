"""The models that can be loaded by name."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_MODEL = "detr-r50"


@dataclass(frozen=True)
class Entry:
    """A published model. The figures are its publisher's; `ap` is on COCO val2017."""

    name: str
    host: Literal["huggingface", "yolov5", "torchvision"]
    address: str  # a repository id, or a file's name
    licence: str
    million_parameters: float
    gflops: float  # for a square of `input_size`; a multiplication and an addition are two
    input_size: int
    ap: float
    sha256: str | None = None  # or its start


def _dfine(size: str, word: str, parameters: float, gflops: float, ap: float) -> Entry:
    name, repository = f"dfine-{size}", f"ustc-community/dfine-{word}-coco"
    return Entry(name, "huggingface", repository, "Apache-2.0", parameters, gflops, 640, ap)


def _yolov5(size: str, parameters: float, gflops: float, ap: float) -> Entry:
    """`gflops` is at 640 px, as they are all published."""
    name, pixels = f"yolov5{size}", 1280 if size.endswith("6") else 640
    figures = parameters, gflops * (pixels / 640) ** 2, pixels, ap
    return Entry(name, "yolov5", f"{name}.pt", "GPL-3.0", *figures, _YOLOV5_SHA256.get(size))


def _torchvision(
    name: str, file: str, parameters: float, gflops: float, pixels: int, ap: float
) -> Entry:
    figures, sha256 = (parameters, gflops, pixels, ap), file.rpartition("-")[2]
    return Entry(name, "torchvision", f"{file}.pth", "not stated", *figures, sha256)


_YOLOV5_SHA256 = {
    "n": "4f180cf23ba0717ada0badd6c685026d73d48f184d00fc159c2641284b2ac0a3",
    "s": "8b3b748c1e592ddd8868022e8732fde20025197328490623cc16c6f24d0782ee",
    "m": "61d933360ba5a7733a36764996c800287d973889d875227f5beedd2473a97a56",
}
_ENTRIES = (
    Entry("detr-r50", "huggingface", "facebook/detr-resnet-50", "Apache-2.0", 41, 120, 800, 42.0),
    _dfine("n", "nano", 4, 7, 42.8),
    _dfine("s", "small", 10, 25, 48.5),
    _dfine("m", "medium", 19, 57, 52.3),
    _dfine("l", "large", 31, 91, 54.0),
    _dfine("x", "xlarge", 62, 202, 55.8),
    _torchvision("ssd300-vgg16", "ssd300_vgg16_coco-b556d3b4", 35.6, 69.7, 300, 25.1),
    _torchvision("faster-rcnn-r50", "fasterrcnn_resnet50_fpn_coco-258fb6c6", 41.8, 269, 800, 37.0),
    _torchvision("fcos-r50", "fcos_resnet50_fpn_coco-99b0c9b7", 32.3, 256, 800, 39.2),
    _yolov5("n", 1.9, 4.5, 28.0),
    _yolov5("s", 7.2, 16.5, 37.4),
    _yolov5("m", 21.2, 49.0, 45.4),
    _yolov5("l", 46.5, 109.1, 49.0),
    _yolov5("x", 86.7, 205.7, 50.7),
    _yolov5("n6", 3.2, 4.6, 36.0),
    _yolov5("s6", 12.6, 16.8, 44.8),
    _yolov5("m6", 35.7, 50.0, 51.3),
    _yolov5("l6", 76.8, 111.4, 53.7),
    _yolov5("x6", 140.7, 209.8, 55.0),
)
CATALOG = {entry.name: entry for entry in _ENTRIES}
