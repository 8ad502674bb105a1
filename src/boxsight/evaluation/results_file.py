"""COCO's results format: a list of boxes with the dataset's own ids."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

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
    keypoints: list[float] | None = None  # x, y and a third number for each


def read_results(
    source: str | os.PathLike[str] | Sequence[Mapping[str, Any]], split: Split
) -> Table:
    """A file of results from any tool, or the same as a list of dictionaries."""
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
    points = None
    if any(result.keypoints for result in results):
        truth = split.truth.keypoints
        lengths = np.array([len(result.keypoints or ()) for result in results])
        count = lengths.max() // 3 if truth is None else truth.shape[1]
        refuse_any(
            lengths != 3 * count, "keypoints", f"are not 3 numbers for each of {count} points"
        )
        points = np.array([result.keypoints for result in results]).reshape(-1, count, 3)
        refuse_any(~np.isfinite(points).all((1, 2)), "keypoints", "are not all numbers")
    boxes = np.array([result.bbox or _around(result) for result in results]).reshape(-1, 4)
    scores = np.array([result.score for result in results])
    refuse_any(
        ~np.isfinite(boxes).all(1) | (boxes[:, 2:] < 0).any(1), "bbox", "is not x, y, width, height"
    )
    refuse_any(~np.isfinite(scores), "score", "is not a number")
    sizes = boxes[:, 2:].copy()
    boxes[:, 2:] += boxes[:, :2]
    return Table.of(images, boxes, labels, scores=scores, sizes=sizes, keypoints=points)


def _around(result: _Result) -> tuple[float, ...]:
    """The box of a result that has only keypoints, as COCO takes it."""
    if not result.keypoints:
        return (np.nan,) * 4
    x, y = result.keypoints[0::3], result.keypoints[1::3]
    return min(x), min(y), max(x) - min(x), max(y) - min(y)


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
