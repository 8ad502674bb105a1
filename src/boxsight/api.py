"""The public names, which are also attributes of `boxsight` itself."""

import boxsight.geometry as geometry
from boxsight.card import Card
from boxsight.data.dataset import Dataset, Sample, Split
from boxsight.data.demo import write_demo
from boxsight.data.reader import read_dataset
from boxsight.data.splitting import split_dataset
from boxsight.data.writer import write_dataset
from boxsight.errors import (
    BoxsightError,
    DatasetError,
    ExportError,
    ImageError,
    ModelError,
    SettingsError,
    SourceError,
    TeamError,
    TrainingError,
)
from boxsight.evaluation.result import Evaluation
from boxsight.exporting.call import Export, export
from boxsight.inference.detections import Detections
from boxsight.inference.model import Model
from boxsight.loading import load, load_torch
from boxsight.media.drawing import Style, draw, plot_boxes
from boxsight.media.images import read_image
from boxsight.media.recording import VideoWriter
from boxsight.objects import Object, Objects
from boxsight.runs.val import save_evaluation
from boxsight.training.calls import Run, Search, train, tune
from boxsight.validation import evaluate

__all__ = [
    "BoxsightError",
    "Card",
    "Dataset",
    "DatasetError",
    "Detections",
    "Evaluation",
    "Export",
    "ExportError",
    "ImageError",
    "Model",
    "ModelError",
    "Object",
    "Objects",
    "Run",
    "Sample",
    "Search",
    "SettingsError",
    "SourceError",
    "Split",
    "Style",
    "TeamError",
    "TrainingError",
    "VideoWriter",
    "draw",
    "evaluate",
    "export",
    "geometry",
    "load",
    "load_torch",
    "plot_boxes",
    "read_dataset",
    "read_image",
    "save_evaluation",
    "split_dataset",
    "train",
    "tune",
    "write_dataset",
    "write_demo",
]
