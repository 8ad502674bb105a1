"""The input and output of a graph in YOLOv5's own layout."""

import numpy as np
from numpy.typing import NDArray

from boxsight.geometry import center_to_corners
from boxsight.inference.found import Found
from boxsight.media.images import Pixels


def as_fractions(images: Pixels) -> NDArray[np.float32]:
    """(B, H, W, 3) as (B, 3, H, W), from 0 to 1."""
    return np.divide(images.transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C")


def best_of(rows: NDArray[np.float32], k: int) -> Found:
    """The `k` best candidates in one image's (N, 5 + C): cx, cy, w, h, objectness, classes."""
    rows = rows[_largest(rows[:, 4], k)]  # a score is at most its objectness
    scores = (rows[:, 4:5] * rows[:, 5:]).ravel()
    pairs = _largest(scores, k)
    chosen, labels = np.divmod(pairs, rows.shape[1] - 5)
    ceiling = max(scores[pairs[-1]], rows[-1, 4])
    return Found(center_to_corners(rows[chosen, :4]), scores[pairs], labels, float(ceiling))


def _largest(values: NDArray[np.float32], k: int) -> NDArray[np.intp]:
    some = np.sort(np.argpartition(-values, min(k, len(values)) - 1)[:k])
    return some[np.argsort(-values[some], kind="stable")]
