"""Non-maximum suppression."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxsight.geometry.arrays import as_floats
from boxsight.geometry.overlap import iou, pairwise_iou

# Up to here an IoU matrix takes at most milliseconds, and loading Numba takes a third of a second.
_MATRIX_LIMIT = 800


def nms(
    boxes: ArrayLike, scores: ArrayLike, threshold: float, labels: ArrayLike | None = None
) -> NDArray[np.intp]:
    """Keep the best box, drop all whose IoU with it is above `threshold`, and repeat.

    Takes boxes (N, 4) and scores (N,), and gives the kept indices, best first. With `labels` (N,),
    only boxes of the same class suppress each other. Of equal scores, the earlier wins.

    >>> nms([[0, 0, 10, 10], [1, 1, 10, 10], [20, 0, 30, 10]], [0.8, 0.9, 0.7], 0.5).tolist()
    [1, 2]
    """
    boxes, scores, labels = _checked(boxes, scores, threshold, labels)
    order = np.argsort(-scores, kind="stable")
    boxes, labels = boxes[order], labels[order]
    # Rounded down to the boxes' type, so that comparing with it equals comparing in float64.
    limit = boxes.dtype.type(threshold)
    if float(limit) > threshold:
        limit = np.nextafter(limit, boxes.dtype.type(0))
    if len(boxes) <= _MATRIX_LIMIT:
        return order[_keep_by_matrix(boxes, labels, limit)]
    from boxsight.geometry.suppression_grid import keep_by_grid

    return order[keep_by_grid(boxes, labels, limit)]


def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    threshold: float = 0.3,
    labels: ArrayLike | None = None,
    *,
    method: Literal["gaussian", "linear"] = "gaussian",
    sigma: float = 0.5,
    min_score: float = 0.001,
) -> tuple[NDArray[np.intp], NDArray[np.floating[Any]]]:
    """Lower the scores of overlapping boxes instead of dropping them (Bodla et al., 2017).

    `gaussian` multiplies a score by exp(-IoU² / sigma). `linear` multiplies it by 1 - IoU where
    the IoU is above `threshold`. Gives the indices that stay above `min_score`, best first, and
    their new scores.
    """
    if method not in ("gaussian", "linear"):
        raise ValueError(f"method must be 'gaussian' or 'linear', not {method!r}")
    boxes, scores, labels = _checked(boxes, scores, threshold, labels)
    scores = scores.copy()
    kept = []
    remaining = np.flatnonzero(scores > min_score)
    while len(remaining):
        best = remaining[scores[remaining].argmax()]
        kept.append(best)
        remaining = remaining[remaining != best]
        overlap = iou(boxes[best], boxes[remaining]) * (labels[remaining] == labels[best])
        if method == "gaussian":
            scores[remaining] *= np.exp(-(overlap**2) / sigma)
        else:
            scores[remaining] *= 1 - overlap * (overlap > threshold)
        remaining = remaining[scores[remaining] > min_score]
    indices = np.array(kept, np.intp)
    return indices, scores[indices]


def _checked(
    boxes: ArrayLike, scores: ArrayLike, threshold: float, labels: ArrayLike | None
) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.int64]]:
    boxes, scores = np.asarray(as_floats(boxes)), np.asarray(as_floats(scores))
    count = scores.size
    labels = np.zeros(count, np.int64) if labels is None else np.asarray(labels, np.int64)
    if count == boxes.size == 0:
        boxes = boxes.reshape(0, 4)
    if boxes.shape != (count, 4) or scores.shape != (count,) or labels.shape != (count,):
        raise ValueError("expected boxes of shape (N, 4), with scores and labels of shape (N,)")
    if not np.isfinite(boxes).all():
        raise ValueError("boxes must be finite")
    if not 0 <= threshold <= 1:
        raise ValueError(f"the IoU threshold must be from 0 to 1, not {threshold}")
    return boxes, scores, labels


def _keep_by_matrix(boxes: NDArray[Any], labels: NDArray[np.int64], threshold: Any) -> list[int]:
    boxes = np.asfortranarray(boxes)  # each coordinate contiguous, so that NumPy vectorises
    beats = (pairwise_iou(boxes, boxes) > threshold) & (labels[:, None] == labels)
    dropped = np.zeros(len(boxes), bool)
    kept = []
    for index in range(len(boxes)):
        if not dropped[index]:
            kept.append(index)
            dropped |= beats[index]
    return kept
