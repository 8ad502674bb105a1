"""The public names, which are also attributes of `boxsight` itself."""

import boxsight.geometry as geometry
from boxsight.card import Card
from boxsight.errors import BoxsightError, ImageError, ModelError, SettingsError, SourceError
from boxsight.inference.detections import Detections
from boxsight.inference.model import Model
from boxsight.loading import load
from boxsight.media.drawing import Style, draw, plot_boxes
from boxsight.media.images import read_image
from boxsight.objects import Object, Objects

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
    "geometry",
    "load",
    "plot_boxes",
    "read_image",
]
