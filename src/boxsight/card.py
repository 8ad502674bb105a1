"""The card: all that must be known about a model besides its weights."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec

from boxsight.errors import ModelError
from boxsight.objects import KeypointLayout
from boxsight.settings import check_range

FORMAT_VERSION = 2  # a card of version 1 is one of these, with the newer fields at their defaults
METADATA_KEY = "boxsight"
MAX_INPUT_SIDE = 8192
LEAST_TILE, MOST_TILE = 64, 16_384


@dataclass(frozen=True)
class ResizeRule:
    """How an image becomes the network's input.

    `pad` scales it to fit in `size` and centres it on grey, out to the next `multiple`.
    `fit` scales it to fit in `size`, with its short side at most `short_side`.
    `stretch` scales it to exactly `size`.
    With `round_down`, `fit` rounds both sides down, as torchvision does.
    With `fixed`, the graph takes `size` and no other, so `pad` fills it.
    """

    mode: Literal["pad", "fit", "stretch"]
    size: tuple[int, int]  # height, width
    multiple: int = 1
    short_side: int | None = None
    antialias: bool = False
    round_down: bool = False
    fixed: bool = False


@dataclass(frozen=True)
class NmsRule:
    """How candidates become objects. An `iou` of None means that the model needs no NMS."""

    iou: float | None
    one_class_per_box: bool
    scoring_iou: float = 0.6  # in place of `iou` when it is scored
    agnostic: bool = False  # whether boxes of different classes suppress each other


@dataclass(frozen=True)
class Card:
    """A model's family, classes, preprocessing and default thresholds."""

    family: str
    arguments: dict[str, Any]
    class_names: tuple[str, ...]
    resize: ResizeRule
    nms: NmsRule
    conf: float
    licence: str
    bf16_safe: bool = True  # whether `auto` precision may use bf16
    keypoints: KeypointLayout | None = None
    tile: int | None = None  # the side of the squares that a larger image is cut into
    layout: Literal["candidates", "objects", "output0"] = "candidates"  # of a graph's outputs
    int8: bool = False
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def from_json(text: str) -> "Card":
        try:
            if (version := msgspec.json.decode(text, type=_Header).format_version) > FORMAT_VERSION:
                raise ModelError(f"its format is version {version}, which needs a newer boxsight")
            _check(card := msgspec.json.decode(text, type=Card))
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise ModelError(f"its card is damaged: {error}") from error
        return replace(card, format_version=FORMAT_VERSION)


def _check(card: Card) -> None:
    resize, points = card.resize, card.keypoints
    for side in *resize.size, resize.short_side:
        check_range("a size", side, 1, MAX_INPUT_SIDE)
    check_range("multiple", resize.multiple, 1, 1024)
    for threshold in card.conf, card.nms.iou, card.nms.scoring_iou:
        check_range("a threshold", threshold, 0.0, 1.0)
    check_range("tile", card.tile, LEAST_TILE, MOST_TILE)
    if points:
        for number in *(points.flip or ()), *(end for bone in points.skeleton for end in bone):
            check_range("a keypoint's number", number, 0, len(points.names) - 1)


class _Header(msgspec.Struct):
    format_version: int
