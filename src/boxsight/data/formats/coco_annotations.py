"""The `annotations` of a COCO file, which may be millions, as a table."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxsight.data.formats.documents import in_pieces, item_fault, read_json
from boxsight.data.records import bounding_box
from boxsight.data.table import Table
from boxsight.data.text import fault

Id = int | str

_DENSE_IDS = 2**22  # ids below this are looked up in a plain array


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | None = None
    difficult: bool | None = None
    keypoints: tuple[float, ...] | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"[]")  # parsed only where there is no bbox


class _Whole(msgspec.Struct):
    annotations: list[_Annotation]


class IdIndex:
    """Finds ids' places in a list. The number 7 and the text "7" are one id."""

    def __init__(self, ids: Sequence[Id]) -> None:
        self._ids, self._array = ids, None
        if all(type(known) is int and 0 <= known < _DENSE_IDS for known in ids):
            self._array = np.full(int(max(ids, default=0)) + 2, -1, np.int32)
            self._array[np.array(ids, np.int64)] = np.arange(len(ids))

    @cached_property
    def _place_of(self) -> dict[Id, int]:
        place_of: dict[Id, int] = {str(known): place for place, known in enumerate(self._ids)}
        place_of |= {int(text): at for text, at in place_of.items() if str(text).isdecimal()}
        return place_of | {known: place for place, known in enumerate(self._ids)}

    def places(self, wanted: list[Id]) -> NDArray[np.int64]:
        """Where each of `wanted` is, or -1."""
        if self._array is not None:
            with suppress(ValueError, OverflowError):  # some are text, or huge
                numbers = np.array(wanted, np.int64)
                return self._array[numbers.clip(-1, len(self._array) - 1)].astype(np.int64)
        return np.array([self._place_of.get(item, -1) for item in wanted], np.int64)


def read_annotations(path: str, listed: msgspec.Raw, images: IdIndex, classes: IdIndex) -> Table:
    pieces, count = [], 0
    points: dict[int, tuple[float, ...]] = {}
    try:
        for piece in in_pieces(listed, _Annotation):
            pieces.append(_columns(path, piece, count, images, classes))
            points |= {at: a.keypoints for at, a in enumerate(piece, count) if a.keypoints}
            count += len(piece)
    except (msgspec.MsgspecError, UnicodeError) as error:
        read_json(path, _Whole)  # fails again, and can say where in the file
        raise fault(path, None, str(error)) from error
    columns = {key: np.concatenate([piece.pop(key) for piece in pieces]) for key in list(pieces[0])}
    return Table.of(**columns, keypoints=_keypoints(path, points, count))


def _columns(
    path: str, piece: list[_Annotation], start: int, images: IdIndex, classes: IdIndex
) -> dict[str, NDArray[Any]]:
    owners = images.places([annotation.image_id for annotation in piece])
    labels = classes.places([annotation.category_id for annotation in piece])
    for field, places in (("image_id", owners), ("category_id", labels)):
        for index in np.flatnonzero(places < 0)[:1].tolist():
            cause = f"{field} {getattr(piece[index], field)!r} is not listed in the file"
            raise item_fault(path, "annotations", start + index, cause)
    listed = [a.bbox if a.bbox and len(a.bbox) == 4 else _from_outline(a) for a in piece]
    boxes = np.fromiter(chain.from_iterable(listed), np.float64, 4 * len(listed)).reshape(-1, 4)
    sizes = boxes[:, 2:].copy()
    boxes[:, 2:] += boxes[:, :2]
    if not np.isfinite(boxes).all():
        index = start + int(np.isfinite(boxes).all(1).argmin())
        raise item_fault(
            path, "annotations", index, "it needs a bbox of four numbers, or a polygon"
        )
    return {
        "images": owners,
        "boxes": boxes,
        "sizes": sizes,
        "labels": labels,
        "crowd": np.array([annotation.iscrowd for annotation in piece], bool),
        "difficult": np.array([annotation.difficult for annotation in piece], bool),
        "areas": np.array([annotation.area for annotation in piece], np.float64),
    }


def _from_outline(annotation: _Annotation) -> tuple[float, ...]:
    """The box around an annotation's polygons; NaN if it has none, or has a malformed bbox."""
    with suppress(ValueError):
        if not annotation.bbox:
            polygons = msgspec.json.decode(annotation.segmentation, type=list[list[float]])
            x1, y1, x2, y2 = bounding_box(np.concatenate(polygons).reshape(-1, 2).tolist())
            return x1, y1, x2 - x1, y2 - y1
    return (np.nan,) * 4


def _keypoints(
    path: str, given: dict[int, tuple[float, ...]], count: int
) -> NDArray[np.float64] | None:
    if not given:
        return None
    points = np.zeros((count, max(map(len, given.values()))))
    for index, values in given.items():
        if len(values) % 3:
            raise item_fault(path, "annotations", index, "keypoints must come as x, y, visibility")
        points[index, : len(values)] = values
    return points.reshape(count, -1, 3)
