"""The families that can be trained and saved, by the name that a card gives."""

from collections.abc import Callable

from boxsight.detectors.base import Trainable
from boxsight.detectors.sight import Sight
from boxsight.detectors.yolov5 import YoloV5

FAMILIES: dict[str, Callable[..., Trainable]] = {"sight": Sight, "yolov5": YoloV5}
