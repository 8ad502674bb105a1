"""Says of each prediction whether it is right at IoU 0.5, and if not, how it is wrong."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxsight.data.table import Table
from boxsight.geometry import pairwise_iou
from boxsight.geometry.overlap import shared_area

_FOUND, _TOUCHED = 0.5, 0.1


class Verdict(IntEnum):
    RIGHT = 0
    IGNORED = 1  # on a crowd or a difficult object
    WRONG_CLASS = 2
    POOR_BOX = 3
    DUPLICATE = 4
    BACKGROUND = 5


class Verdicts(NamedTuple):
    """For each of N predictions, its verdict and the row of the object that it is about, or -1."""

    kinds: NDArray[np.int64]
    objects: NDArray[np.int64]


def judge(truth: Table, predictions: Table) -> Verdicts:
    """Right and ignored are as in COCO. The kinds of error follow TIDE (Bolya et al., 2020)."""
    assert predictions.scores is not None
    kinds = np.full(len(predictions), int(Verdict.BACKGROUND))
    objects = np.full(len(predictions), -1)
    for image in np.intersect1d(truth.images, predictions.images).tolist():
        rows, own = predictions.rows(image), truth.rows(image)
        best_first = rows.start + np.argsort(-predictions.scores[rows], kind="stable")
        kinds[best_first], chosen = _judge_image(truth[own], predictions[best_first])
        objects[best_first] = np.where(chosen < 0, -1, own.start + chosen)
    return Verdicts(kinds, objects)


def _coco_overlap(truth: Table, found: Table) -> NDArray[np.float64]:
    """IoU (N, M), with COCO's very arithmetic; against a crowd, the share of the box inside it."""
    shared = pairwise_iou(found.boxes, truth.boxes, shared_area)
    own, theirs = (table.corner_and_size()[:, 2:].prod(1) for table in (found, truth))
    union = np.where(truth.crowd, own[:, None], own[:, None] + theirs - shared)
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def _judge_image(truth: Table, found: Table) -> Verdicts:
    overlap, same_class = _coco_overlap(truth, found), found.labels[:, None] == truth.labels
    own, other = overlap * (same_class & ~truth.ignored), overlap * (~same_class & ~truth.ignored)
    # The first case that holds decides.
    cases = [
        (overlap * (same_class & truth.ignored), _FOUND, Verdict.IGNORED),
        (own, _FOUND, Verdict.DUPLICATE),
        (other, _FOUND, Verdict.WRONG_CLASS),
        (own, _TOUCHED, Verdict.POOR_BOX),
    ]
    holds = [overlaps.max(1) >= least for overlaps, least, _ in cases]
    kinds = np.select(holds, [int(verdict) for *_, verdict in cases], Verdict.BACKGROUND)
    objects = np.select(holds, [overlaps.argmax(1) for overlaps, *_ in cases], -1)
    free = np.ones(len(truth), bool)
    for index in np.flatnonzero(holds[1]):
        available = own[index] * free
        best = len(truth) - 1 - available[::-1].argmax()  # of equals, COCO takes the last
        if available[best] >= _FOUND:
            kinds[index], objects[index], free[best] = Verdict.RIGHT, best, False
    return Verdicts(kinds, objects)


def best_for_each_object(
    rows: NDArray[np.intp], verdicts: Verdicts, scores: NDArray[np.float64]
) -> NDArray[np.intp]:
    """Of the predictions `rows`, the best-scored about each object."""
    ranked = rows[np.argsort(-scores[rows], kind="stable")]
    return ranked[np.unique(verdicts.objects[ranked], return_index=True)[1]]
