"""COCO's twelve figures. hotcoco computes them, and no other module knows of it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import Split
from boxsight.data.table import Table
from boxsight.geometry import iou

FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
_OUTSIDE_EVERY_SIZE = 1e11  # COCO ignores an object whose area is outside the range being scored


class CocoScores(NamedTuple):
    figures: dict[str, float | None]  # None where the dataset has no object of that size
    precision: NDArray[np.float64]  # (10 IoUs, 101 recalls, C): -1 for a class with no objects


def coco_scores(split: Split, predictions: Table) -> CocoScores:
    import hotcoco

    assert predictions.scores is not None
    truth = _with_difficult_repeated(split.truth, predictions)
    # Numbered from 1, since COCO takes id 0 for "no match"; in the order of the dataset's own ids,
    # since that is how COCO breaks ties between equal scores.
    by_id = sorted(
        range(len(split)), key=lambda at: (isinstance(split.ids[at], str), split.ids[at])
    )
    numbers = np.argsort(by_id) + 1
    sizes = zip(numbers.tolist(), split.sizes.tolist(), strict=True)
    reference = hotcoco.COCO.from_arrays(
        [{"id": number, "width": width, "height": height} for number, (width, height) in sizes],
        [{"id": label + 1, "name": str(label)} for label in range(len(split.class_names))],
        numbers[truth.images],
        truth.labels + 1,
        truth.corner_and_size(),
        ids=np.arange(1, len(truth) + 1),
        area=np.where(truth.difficult, _OUTSIDE_EVERY_SIZE, truth.coco_areas()),
        iscrowd=truth.crowd,
    )
    columns = numbers[predictions.images], predictions.corner_and_size(), predictions.scores
    found = reference.load_res(np.column_stack([*columns, predictions.labels + 1]))
    evaluation = hotcoco.COCOeval(reference, found, "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summary_lines()  # as `summarize`, without printing
    assert evaluation.eval is not None
    values = (None if value < 0 else float(value) for value in evaluation.stats)
    precision = np.asarray(evaluation.eval["precision"])[..., 0, -1]  # every size, 100 detections
    return CocoScores(dict(zip(FIGURES, values, strict=True)), precision)


def _with_difficult_repeated(truth: Table, predictions: Table) -> Table:
    """Pascal VOC ignores every detection of a difficult object, and COCO's matcher only one."""
    if not truth.difficult.any():
        return truth
    copies = np.ones(len(truth), np.int64)
    for row in np.flatnonzero(truth.difficult):
        rows = predictions.rows(int(truth.images[row]))
        near = predictions.boxes[rows][predictions.labels[rows] == truth.labels[row]]
        copies[row] = max(1, (iou(truth.boxes[row], near) >= 0.5).sum())
    return truth[np.repeat(np.arange(len(truth)), copies)]
