"""COCO's results format: a list of boxes with the dataset's own ids."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import Split
from boxsight.data.formats.coco_annotations import Id, IdIndex
from boxsight.data.formats.documents import item_fault, read_json
from boxsight.data.table import Table
from boxsight.data.tree import stem_of
from boxsight.errors import DatasetError
from boxsight.wording import some_of


class _Result(msgspec.Struct, gc=False, omit_defaults=True, kw_only=True):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float] | None = None
    score: float
    keypoints: Any = None  # x, y and a third number for each


def read_results(
    source: str | os.PathLike[str] | Sequence[Mapping[str, Any]], split: Split
) -> tuple[Table, list[str]]:
    """A file of results from any tool, or the same as a list of dictionaries; and notes."""
    if isinstance(source, str | os.PathLike):
        results = read_json(os.fspath(source), list[_Result])
    else:
        try:
            plain = msgspec.to_builtins(source, enc_hook=lambda value: value.tolist())
            results = msgspec.convert(plain, list[_Result], strict=False)
        except (msgspec.ValidationError, AttributeError) as error:
            raise DatasetError(f"the predictions are not COCO results: {error}") from error

    def refuse_any(wrong: Any, field: str, cause: str) -> None:
        for index in np.flatnonzero(wrong)[:1].tolist():
            message = f"{field} {getattr(results[index], field)!r} {cause}"
            if isinstance(source, str | os.PathLike):
                raise item_fault(os.fspath(source), None, index, message)
            raise DatasetError(f"prediction {index}: {message}")

    named = [result.image_id for result in results]
    images = IdIndex(split.ids).places(named)
    # YOLOv5 goes by stems whatever the dataset's ids are. One rule must fit the whole file.
    for rule in (stem_of, os.path.basename):
        names = [str(rule(path)) for path in split.paths] if (images < 0).any() else []
        if (
            names
            and len(set(names)) == len(names)
            and (other := IdIndex(names).places(named)).min() >= 0
        ):
            images = other
    refuse_any(images < 0, "image_id", f"is not among the images of the {split.name} split")
    labels = IdIndex(split.class_ids).places([result.category_id for result in results])
    known = some_of([str(class_id) for class_id in split.class_ids])
    refuse_any(labels < 0, "category_id", f"is not among the dataset's: {known}")
    boxes = np.array([result.bbox or _around(result) for result in results]).reshape(-1, 4)
    refuse_any([not (one.bbox or one.keypoints) for one in results], "bbox", "is missing")
    scores = np.array([result.score for result in results])
    refuse_any(
        ~np.isfinite(boxes).all(1) | (boxes[:, 2:] < 0).any(1), "bbox", "is not x, y, width, height"
    )
    refuse_any(~np.isfinite(scores), "score", "is not a number")
    sizes = boxes[:, 2:].copy()
    boxes[:, 2:] += boxes[:, :2]
    points, notes = _keypoints(results, split)
    return Table.of(images, boxes, labels, scores=scores, sizes=sizes, keypoints=points), notes


def _keypoints(results: list[_Result], split: Split) -> tuple[Any, list[str]]:
    """All the results' points (N, P, 3), if they can be scored; and notes."""
    truth = split.truth.keypoints
    if truth is None or not any(result.keypoints for result in results):
        return None, []
    points = list(map(_points, results))
    if all(len(own) == truth.shape[1] for own in points):
        return np.array(points), []
    wanted = f"x, y and a third number for each of the dataset's {truth.shape[1]}"
    return None, [f"Keypoints are not scored: not every prediction has {wanted}"]


def _points(result: _Result) -> NDArray[np.float64]:
    """(P, 3), or none at all if they are not in COCO's form."""
    with suppress(TypeError, ValueError):
        if np.isfinite(points := np.array(result.keypoints, float).reshape(-1, 3)).all():
            return points
    return np.empty((0, 3))


def _around(result: _Result) -> tuple[float, ...]:
    """The box of a result that has only keypoints, as COCO takes it."""
    places = _points(result)[:, :2]
    return (*places.min(0), *np.ptp(places, axis=0)) if len(places) else (np.nan,) * 4


def encode_results(table: Table, split: Split) -> bytes:
    assert table.scores is not None
    columns = table.images, table.labels, table.corner_and_size(), table.scores
    rows = zip(*(column.tolist() for column in columns), strict=True)
    results = [
        _Result(
            image_id=split.ids[image], category_id=split.class_ids[label], bbox=box, score=score
        )
        for image, label, box, score in rows
    ]
    if table.keypoints is not None:
        for result, points in zip(results, table.keypoints, strict=True):
            result.keypoints = points.ravel().tolist()
    return msgspec.json.encode(results)
