"""What each confidence threshold would give, and which is best."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxsight.data.table import Table
from boxsight.evaluation.verdicts import Verdict, Verdicts, best_for_each_object

THRESHOLDS = np.arange(100) / 100  # T of them. A prediction counts if it scores above one


class OperatingPoint(NamedTuple):
    threshold: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Sweep:
    """Counts at IoU 0.5, for each class and threshold."""

    objects: NDArray[np.intp]  # (C,)
    right: NDArray[np.int64]  # (C, T)
    wrong: NDArray[np.int64]  # (C, T)

    def best(self, label: int | None = None) -> OperatingPoint | None:
        """The threshold with the highest F1, for a class or for all. None if nothing is found."""
        rows = slice(None) if label is None else slice(label, label + 1)
        right, wrong = self.right[rows].sum(0), self.wrong[rows].sum(0)
        if not right.any():
            return None
        objects = self.objects[rows].sum()
        f1 = 2 * right / (right + wrong + objects)
        equals = np.flatnonzero(f1 == f1.max())
        at = equals[len(equals) // 2]  # the middle of a plateau is the safest on new images
        precision, recall = right[at] / (right[at] + wrong[at]), right[at] / objects
        return OperatingPoint(*map(float, (THRESHOLDS[at], precision, recall, f1[at])))


def step_of(scores: Any) -> NDArray[np.intp]:
    """The highest threshold that each score is above, as an index."""
    return (np.searchsorted(THRESHOLDS, scores) - 1).clip(0)


def sweep(truth: Table, predictions: Table, verdicts: Verdicts, classes: int) -> Sweep:
    cells = predictions.labels * len(THRESHOLDS) + step_of(predictions.scores)

    def at_or_above(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
        counts = np.bincount(cells[mask], minlength=classes * len(THRESHOLDS)).reshape(classes, -1)
        return counts[:, ::-1].cumsum(1)[:, ::-1]

    objects = np.bincount(truth.labels[~truth.ignored], minlength=classes)
    kinds = verdicts.kinds
    return Sweep(objects, at_or_above(kinds == Verdict.RIGHT), at_or_above(kinds > Verdict.IGNORED))


def confusions(truth: Table, predictions: Table, verdicts: Verdicts) -> NDArray[np.int64]:
    """The objects that are taken for another class, and at which thresholds.

    Rows are: true class, predicted class, first and last threshold index, number of objects.
    Below the first, the object is found under its own class too, and so is not confused.
    """
    scores, steps = np.asarray(predictions.scores), step_of(predictions.scores)
    right = verdicts.kinds == Verdict.RIGHT
    first = np.zeros(len(truth), np.int64)
    first[verdicts.objects[right]] = steps[right] + 1
    wrong = np.flatnonzero(verdicts.kinds == Verdict.WRONG_CLASS)
    rows = best_for_each_object(wrong, verdicts, scores)
    objects = verdicts.objects[rows]
    spans = np.column_stack(
        [truth.labels[objects], predictions.labels[rows], first[objects], steps[rows]]
    )
    different, counts = np.unique(spans[spans[:, 2] <= spans[:, 3]], axis=0, return_counts=True)
    return np.column_stack([different, counts])
