"""The families that can be trained and saved, by the name that a card gives."""

from collections.abc import Callable

from boxsight.detectors.base import Trainable
from boxsight.detectors.centernet import CenterNet
from boxsight.detectors.cornernet import CornerNet
from boxsight.detectors.detr import Detr
from boxsight.detectors.faster_rcnn import FasterRcnn
from boxsight.detectors.fcos import Fcos
from boxsight.detectors.sight import Sight
from boxsight.detectors.sliding_window import SlidingWindow
from boxsight.detectors.ssd import Ssd
from boxsight.detectors.yolo_grid import YoloGrid
from boxsight.detectors.yolov5 import YoloV5

FAMILIES: dict[str, Callable[..., Trainable]] = {
    "sight": Sight,
    "yolov5": YoloV5,
    "sliding-window": SlidingWindow,
    "yolo-grid": YoloGrid,
    "ssd": Ssd,
    "faster-rcnn": FasterRcnn,
    "cornernet": CornerNet,
    "centernet": CenterNet,
    "fcos": Fcos,
    "detr": Detr,
}
