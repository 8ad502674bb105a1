"""What a caller may set for one detection job."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxsight.card import LEAST_TILE, MAX_INPUT_SIDE, MOST_TILE, Card, ResizeRule
from boxsight.errors import SettingsError
from boxsight.geometry.placement import with_size
from boxsight.settings import check_range, setting

_AGNOSTIC_IOU = 0.45
_USUAL_MOST = 1000


@dataclass(frozen=True)
class Options:
    """Thresholds and filters. Where one is None, the model's card decides."""

    imgsz: int | Sequence[int] | None = setting(
        None,
        "The input's long side, or its height and width. YOLOv5: 640.",
        "--img",
        "--img-size",
        flag_type=list[int] | None,
    )
    conf: float | None = setting(
        None, "Keep objects that score above this. YOLOv5: 0.25; DETR: 0.7.", "--conf-thres"
    )
    iou: float | None = setting(
        None, "NMS drops boxes that overlap more. YOLOv5: 0.45; DETR: no NMS.", "--iou-thres"
    )
    max_det: int | None = setting(
        None, "The most objects to keep in one image. By default, 1000, or that many a tile."
    )
    classes: Sequence[int | str] | int | str | None = setting(
        None, "Keep only these classes, by name or number.", flag_type=list[str] | None
    )
    agnostic_nms: bool = setting(False, "Let boxes of different classes suppress each other.")
    tile: int | None = setting(
        None,
        "Cut a large image into squares of this side, to find small objects. 0 turns that off."
        " By default, as the model was trained.",
    )

    def __post_init__(self) -> None:
        check_range("conf", self.conf, 0.0, 1.0)
        check_range("iou", self.iou, 0.0, 1.0)
        check_range("max-det", self.max_det, 1, 10_000_000)
        check_tile(self.tile)
        if self.imgsz is not None:
            sides = np.atleast_1d(self.imgsz)
            if sides.shape not in ((1,), (2,)) or sides.dtype.kind not in "iu":
                raise SettingsError("imgsz takes one whole number, or a height and a width")
            for side in sides.tolist():
                check_range("imgsz", side, 32, MAX_INPUT_SIDE)


@dataclass(frozen=True)
class Rules:
    """A job's options, with the gaps filled from the model's card."""

    resize: ResizeRule
    conf: float
    iou: float | None
    max_det: int  # in one pass
    wanted: NDArray[np.bool_] | None  # (C,): which classes to keep
    agnostic_nms: bool
    one_class_per_box: bool
    complete_above: float = 0.0  # no object that scores more than this may be lost for want of room
    tile: int | None = None
    max_in_all: int | None = None  # of a tiled image


def check_tile(tile: int | None) -> None:
    check_range("tile", tile or None, LEAST_TILE, MOST_TILE)


def make_rules(options: Options, card: Card) -> Rules:
    resize = card.resize
    if options.imgsz is not None:
        sides = np.atleast_1d(options.imgsz).tolist()
        resize = with_size(resize, (sides[0], sides[-1]))
        if resize.fixed and resize.size != card.resize.size:
            height, width = card.resize.size
            raise SettingsError(f"this export takes --img {height} {width} and no other size")
    iou = card.nms.iou if options.iou is None else options.iou
    return Rules(
        resize=resize,
        conf=card.conf if options.conf is None else options.conf,
        iou=_AGNOSTIC_IOU if iou is None and options.agnostic_nms else iou,
        max_det=options.max_det or _USUAL_MOST,
        wanted=None if options.classes is None else _class_mask(options.classes, card.class_names),
        agnostic_nms=options.agnostic_nms or card.nms.agnostic,
        one_class_per_box=card.nms.one_class_per_box,
        tile=card.tile if options.tile is None else options.tile or None,
        max_in_all=options.max_det,
    )


def _class_mask(classes: Any, names: Sequence[str]) -> NDArray[np.bool_]:
    mask = np.zeros(len(names), bool)
    folded = [name.casefold() for name in names]
    for item in [classes] if isinstance(classes, str | Integral) else classes:
        text = str(item)
        if text.isdecimal() and int(text) < len(names):  # numbers first, as YOLOv5 reads them
            mask[int(text)] = True
        elif text in names:
            mask |= [name == text for name in names]
        elif text.casefold() in folded:
            mask[folded.index(text.casefold())] = True
        else:
            near = difflib.get_close_matches(text, names, n=1)
            hint = f"did you mean {near[0]}?" if near else f"its numbers are 0 to {len(names) - 1}"
            if os.path.lexists(text):
                hint = "put the sources before --classes"
            raise SettingsError(f"the model has no class {text!r}; {hint}")
    return mask
