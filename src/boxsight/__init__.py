"""Object detection behind one interface."""

from boxsight.api import load
from boxsight.card import Card
from boxsight.errors import BoxsightError, ImageError, ModelError, SettingsError, SourceError
from boxsight.inference.detections import Detections
from boxsight.inference.model import Model
from boxsight.media.drawing import Style, draw, plot_boxes
from boxsight.media.images import read_image
from boxsight.objects import Object, Objects

__version__ = "0.1.0"

__all__ = [
    "BoxsightError",
    "Card",
    "Detections",
    "ImageError",
    "Model",
    "ModelError",
    "Object",
    "Objects",
    "SettingsError",
    "SourceError",
    "Style",
    "draw",
    "load",
    "plot_boxes",
    "read_image",
]
