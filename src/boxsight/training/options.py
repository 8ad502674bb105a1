"""What a caller may set for a training run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from boxsight.card import MAX_INPUT_SIDE, Card
from boxsight.choices import (
    MOST_ANCHORS,
    MOST_WIDTH,
    BoxLoss,
    CellLoss,
    GridStride,
    RadiusRule,
    RoiOperator,
)
from boxsight.devices.choice import DEVICE_HELP, check_device
from boxsight.errors import SettingsError
from boxsight.files import Location
from boxsight.hub.blueprints import DEFAULT_BLUEPRINT
from boxsight.inference.compiler import Precision
from boxsight.inference.options import check_tile
from boxsight.settings import check_choice, check_range, setting
from boxsight.training.recipe import read_hyp
from boxsight.wording import sizes_as_text

FAMILY_SETTINGS = (
    "backbone",
    "width",
    "anchors",
    "box_loss",
    "cell_loss",
    "stride",
    "roi",
    "radius",
)

_YEAR = 525_600.0  # in minutes


@dataclass(frozen=True)
class Options:
    """What is trained, and how. Where one is None, the dataset and the machine decide."""

    model: Location = setting(
        DEFAULT_BLUEPRINT,
        "A name from `boxsight models`, a YOLOv5 .pt, or an earlier run's .safetensors."
        f" By default, {DEFAULT_BLUEPRINT}.",
        "--weights",
        flag_type=str,
    )
    backbone: str | None = setting(None, "A timm network, in place of the named model's own.")
    width: int | None = setting(None, "The channels of the layers after the backbone.")
    anchors: int | str | Sequence[Sequence[float]] | None = setting(
        None,
        "How many a cell, to be fitted by k-means; or their sizes in pixels, such as 16x16,32x24.",
        flag_type=str | None,
    )
    box_loss: BoxLoss | None = setting(None, "The loss, where a model learns box offsets.")
    cell_loss: CellLoss | None = setting(None, "For yolo-grid. By default, logistic.")
    stride: GridStride | None = setting(None, "For yolo-grid: a cell's side in pixels.")
    roi: RoiOperator | None = setting(None, "For faster-rcnn: how a region is cut from its map.")
    radius: RadiusRule | None = setting(
        None, "For heat maps: how wide a hill is. By default, wide."
    )
    scratch: bool = setting(False, "Start the backbone from random weights, with no download.")
    imgsz: int | None = setting(
        None, "The images' long side. By default it suits the objects' size.", "--img", "--img-size"
    )
    tile: int | None = setting(
        None, "Learn from squares of this side, for small objects in large images. 0 turns it off."
    )
    epochs: int | None = setting(None, "Passes over the data. By default, fewer for more images.")
    minutes: float | None = setting(None, "Fit the whole run into this time.")
    batch_size: int | None = setting(None, "By default it suits the machine.", "--batch")
    hyp: Location | Mapping[str, float] | None = setting(
        None, "A YAML file of hyperparameters, such as `tune` writes.", flag_type=str | None
    )
    dropout: float | None = setting(None, "The chance of dropping a channel into the head.")
    freeze: int | Sequence[int] | None = setting(
        None,
        "Leave the first N layers as they are, or those listed. By default, the first few.",
        flag_type=list[int] | None,
    )
    patience: int = setting(
        0, "Stop after this many epochs with no better score. By default, never."
    )
    single_cls: bool = setting(False, "Train all classes as one.")
    noautoanchor: bool = setting(False, "Keep the model's anchors or windows, however they fit.")
    seed: int = setting(0, "The same seed, epochs and machine give the same weights.")
    precision: Precision = setting(
        "auto", "The default, auto, is 16 bits where the device has that."
    )

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike) or not os.fspath(self.model):
            raise SettingsError("model must be a name or a path; --scratch gives random weights")
        check_range("width", self.width, 4, MOST_WIDTH)
        check_choice("box-loss", self.box_loss, BoxLoss)
        check_choice("cell-loss", self.cell_loss, CellLoss)
        check_choice("stride", self.stride, GridStride)
        check_choice("roi", self.roi, RoiOperator)
        check_choice("radius", self.radius, RadiusRule)
        if isinstance(_read_anchors(self.anchors), int) and self.noautoanchor:
            raise SettingsError(
                "a number of anchors is fitted to the data, which noautoanchor forbids"
            )
        check_range("imgsz", self.imgsz, 64, MAX_INPUT_SIDE)
        check_tile(self.tile)
        check_range("epochs", self.epochs, 1, 1_000_000)
        check_range("minutes", self.minutes, 0.01, _YEAR)
        if self.batch_size != -1:  # YOLOv5's way to ask for a choice
            check_range("batch-size", self.batch_size, 1, 4096)
        check_range("dropout", self.dropout, 0.0, 0.9)
        for layer in self.freeze if isinstance(self.freeze, list | tuple) else [self.freeze]:
            check_range("freeze", layer, 0, 100_000)
        check_range("patience", self.patience, 0, 1_000_000)
        check_range("seed", self.seed, 0, 2**32)
        check_choice("precision", self.precision, Precision)

    def family_values(self) -> dict[str, Any]:
        """What these options set of the model's own arguments."""
        values = {name: getattr(self, name) for name in FAMILY_SETTINGS}
        values["anchors"] = _read_anchors(self.anchors)
        return {name: value for name, value in values.items() if value is not None}

    def recipe_values(self) -> tuple[dict[str, float], list[str]]:
        """What these options set of the recipe, and notes on what in `hyp` does not apply."""
        values, notes = read_hyp(self.hyp)
        return values | ({} if self.dropout is None else {"dropout": self.dropout}), notes


@dataclass(frozen=True)
class Resources:
    """How the machine is used. Only the device changes the weights that a run ends with."""

    cache: Literal["ram", "disk"] = setting(
        "ram", "Images are always cached in memory. With disk, the rest go to a temporary file."
    )
    cache_gb: float = setting(2.0, "The memory for images, in gigabytes. By default, 2.")
    workers: int | None = setting(
        None,
        "How many prepare batches ahead. By default, one for every four cores; for a GPU, all.",
    )
    device: str = setting("auto", DEVICE_HELP)
    quiet: bool = setting(False, "Show only warnings and the result.")

    def __post_init__(self) -> None:
        cache: Any = self.cache
        if cache not in ("ram", "disk", True):
            raise SettingsError(
                f"cache must be ram or disk, not {cache!r}; cache-gb 0 turns it off"
            )
        check_range("cache-gb", self.cache_gb, 0.0, 100_000.0)
        check_range("workers", self.workers, 0, 256)
        check_device(self.device)


def family_settings(card: Card) -> dict[str, Any]:
    """What a user may have set of a model."""
    values = {name: card.arguments.get(name) for name in (*FAMILY_SETTINGS, "dropout")}
    values["tile"] = card.tile
    values["anchors"] = values["anchors"] and sizes_as_text(values["anchors"][0])
    return {name: value for name, value in values.items() if value is not None}


def _read_anchors(given: Any) -> int | list[list[float]] | None:
    """A number of anchors, or their widths and heights."""
    if given is None:
        return None
    try:
        if isinstance(given, str):
            pairs = re.split(r"[,;\s]+", given.strip(",; ").lower())
            given = int(given) if given.isdecimal() else [pair.split("x") for pair in pairs]
        shapes = np.array(given, float)
    except (TypeError, ValueError, OverflowError):
        shapes = np.empty(0)
    if shapes.ndim == 0:
        check_range("anchors", given, 1, MOST_ANCHORS)
        return int(given)
    if shapes.shape[1:] != (2,) or not ((shapes >= 0.1) & (shapes <= MAX_INPUT_SIDE)).all():
        raise SettingsError("anchors must be a number, or sizes in pixels such as 16x16,32x24")
    check_range("the number of anchors", len(shapes), 1, MOST_ANCHORS)
    return shapes.tolist()
