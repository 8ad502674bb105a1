"""Compiled NMS for many boxes.

A box is tested only against the boxes already kept in the grid cells that it touches, so the work
grows with the number of boxes and not with its square.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

# Fuller cells cost more IoUs; emptier ones cost more bookkeeping, and vectorise less.
_BOXES_PER_CELL = 128


def keep_by_grid(
    boxes: NDArray[Any], labels: NDArray[np.int64], threshold: Any
) -> NDArray[np.bool_]:
    """Which of `boxes` (N, 4), sorted best first, survive."""
    coordinates = np.ascontiguousarray(boxes.T, np.float64)  # (4, N)
    spans = np.empty(coordinates.shape, np.int64)  # first column and row, last column and row
    for axis in (0, 1):
        ends = coordinates[axis::2]
        origin, extent = ends.min(), np.ptp(ends)
        # Cells well above the typical box's size, so that a box touches few of them.
        typical = np.sqrt(np.mean((ends[1] - ends[0]) ** 2))
        cell = max(3 * typical, extent / np.sqrt(len(boxes) / _BOXES_PER_CELL)) or 1.0
        spans[axis::2] = (ends - origin) / cell
    return _keep(np.ascontiguousarray(boxes), labels, spans, int(spans.max()) + 1, threshold)


@numba.njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _keep(
    boxes: NDArray[Any],
    labels: NDArray[np.int64],
    spans: NDArray[np.int64],
    side: int,
    threshold: Any,
) -> NDArray[np.bool_]:
    # Each cell owns a stretch of `kept`, with room for every box that touches it.
    room = np.zeros(side * side + 1, np.int64)
    for i in range(len(boxes)):
        for row in range(spans[1, i], spans[3, i] + 1):
            for column in range(spans[0, i], spans[2, i] + 1):
                room[row * side + column + 1] += 1
    starts = np.cumsum(room)
    ends = starts.copy()
    kept = np.empty((4, starts[-1]), boxes.dtype)
    kept_labels = np.empty(starts[-1], np.int64)
    zero = threshold - threshold  # of the boxes' type: a literal would widen the sums to float64

    keep = np.ones(len(boxes), np.bool_)
    for i in range(len(boxes)):
        x1, y1, x2, y2, label = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3], labels[i]
        area = (x2 - x1) * (y2 - y1)
        beaten = 0
        for row in range(spans[1, i], spans[3, i] + 1):
            for column in range(spans[0, i], spans[2, i] + 1):
                cell = row * side + column
                # Unsigned indices and no early exit: either check would stop the loop vectorising.
                for j in range(numba.uint64(starts[cell]), numba.uint64(ends[cell])):
                    width = max(min(x2, kept[2, j]) - max(x1, kept[0, j]), zero)
                    height = max(min(y2, kept[3, j]) - max(y1, kept[1, j]), zero)
                    other = (kept[2, j] - kept[0, j]) * (kept[3, j] - kept[1, j])
                    overlap = width * height / (other + area - width * height)
                    beaten += (overlap > threshold) & (kept_labels[j] == label)
        if beaten:
            keep[i] = False
            continue
        for row in range(spans[1, i], spans[3, i] + 1):
            for column in range(spans[0, i], spans[2, i] + 1):
                slot = ends[row * side + column]
                kept[0, slot], kept[1, slot], kept[2, slot], kept[3, slot] = x1, y1, x2, y2
                kept_labels[slot] = label
                ends[row * side + column] += 1
    return keep
