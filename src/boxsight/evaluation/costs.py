"""How much AP50 each kind of error costs: what would be gained by mending that kind alone."""

import numpy as np
from numpy.typing import NDArray

from boxsight.data.table import Table
from boxsight.evaluation.verdicts import Verdict, Verdicts, best_for_each_object

_RECALLS = np.linspace(0, 1, 101)
_NEAR_MISSES = (Verdict.WRONG_CLASS, Verdict.POOR_BOX)


def error_costs(
    truth: Table, predictions: Table, verdicts: Verdicts, classes: int
) -> dict[str, NDArray[np.float64]]:
    """For each kind of error, each class's gain in AP50: (C,), NaN for a class with no objects."""
    kinds, objects = verdicts
    scores, labels = np.asarray(predictions.scores), predictions.labels
    right, counted = kinds == Verdict.RIGHT, kinds != Verdict.IGNORED
    found = np.isin(np.arange(len(truth)), objects[right])
    totals = np.bincount(truth.labels[~truth.ignored], minlength=classes)
    order = np.argsort(-scores, kind="stable")

    def ap50(
        labels: NDArray[np.int64],
        right: NDArray[np.bool_],
        counted: NDArray[np.bool_],
        totals: NDArray[np.intp],
    ) -> NDArray[np.float64]:
        rows = order[counted[order]]
        rows = rows[np.argsort(labels[rows], kind="stable")]
        by_class = np.split(right[rows], np.searchsorted(labels[rows], np.arange(1, classes)))
        return np.array([average_precision(*pair) for pair in zip(by_class, totals, strict=True)])

    base, costs = ap50(labels, right, counted, totals), {}
    for kind in (*_NEAR_MISSES, Verdict.DUPLICATE, Verdict.BACKGROUND):
        new_labels, new_right = labels.copy(), right.copy()
        if kind in _NEAR_MISSES:  # the best of them on an object that was not found becomes right
            rows = np.flatnonzero(kinds == kind)
            mended = best_for_each_object(rows[~found[objects[rows]]], verdicts, scores)
            new_labels[mended], new_right[mended] = truth.labels[objects[mended]], True
        mended_ap = ap50(new_labels, new_right, counted & ((kinds != kind) | new_right), totals)
        costs[kind.name.lower()] = mended_ap - base
    noticed = found | np.isin(np.arange(len(truth)), objects[np.isin(kinds, _NEAR_MISSES)])
    left = np.bincount(truth.labels[noticed], minlength=classes)
    # A class that is missed altogether has lost all that it could have had.
    costs["missed"] = np.where(left, ap50(labels, right, counted, left), 1) - base
    return costs


def average_precision(right: NDArray[np.bool_], objects: int) -> float:
    """COCO's 101-point AP, from whether each prediction is right, best first."""
    if not objects:
        return np.nan
    hits = right.cumsum()
    envelope = np.maximum.accumulate((hits / np.arange(1, len(right) + 1))[::-1])[::-1]
    return float(np.append(envelope, 0)[np.searchsorted(hits / objects, _RECALLS)].mean())
