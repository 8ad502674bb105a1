"""Merges what overlapping views of one image found, so that each object comes out once.

A view is a tile, or the whole image, which is last. A box that reaches an edge of its tile, where
that is not the image's edge too, is cut there: its object may go on.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from boxsight.geometry import iou
from boxsight.geometry.overlap import shared_area
from boxsight.objects import Objects

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

_OUTWARD = np.array([-1, -1, 1, 1], np.float32)  # times this, a side is larger the further out
_MARGIN = 0.02  # of a tile: a box that ends this near to its edge is cut
_SAME = 0.45  # the IoU of two sightings of one object, in the part that both views show
_DOUBT = 0.25  # times the score of what one view found, and a better view did not
_HEARD = 0.25  # of the best sighting's score: a fainter one has no say in the box


def merge_views(found: Sequence[Objects], windows: NDArray[np.int64], agnostic: bool) -> Objects:
    """`found[i]` is what the view `windows[i]` showed, in the image's pixels. Best first."""
    views = np.repeat(np.arange(len(found)), [len(one) for one in found])
    boxes, labels, scores = (
        np.concatenate([getattr(one, name) for one in found])
        for name in ("boxes", "labels", "scores")
    )
    frames = windows.astype(np.float32)
    side = float((frames[0, 2:] - frames[0, :2]).max())
    cut = (frames != frames[-1])[views] & (np.abs(boxes - frames[views]) < _MARGIN * side)
    horizons = np.where(cut, frames[views] * _OUTWARD, np.inf).astype(np.float32)

    pairs = _pairs(boxes, horizons, labels * (not agnostic), views, frames)
    groups = _group(*pairs, scores, views)
    second_hand = (cut.any(1) | (views == len(found) - 1)) & _fits_a_tile(boxes, frames, side)
    trust = scores * np.where(second_hand, np.float32(_DOUBT), np.float32(1))

    # Each group's sightings, the most trusted first.
    order = np.lexsort((-trust, groups))
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    leads = order[starts]
    lead_of = np.repeat(leads, np.diff(starts, append=len(order)))
    heard = scores[order] >= _HEARD * scores[lead_of]
    reach = np.where(heard[:, None], boxes[order] * _OUTWARD, -np.inf)
    whole = ~cut[leads].any(1, keepdims=True)
    merged = np.where(whole, boxes[leads], np.maximum.reduceat(reach, starts) * _OUTWARD)

    points = None
    if found[0].keypoints is not None:
        points = np.concatenate([np.asarray(one.keypoints) for one in found])
        points = _surest_points(points, order, starts, heard & cut[lead_of].any(1))
    objects = Objects(merged, labels[leads], trust[leads], points)
    return objects[np.argsort(-trust[leads], kind="stable")]


def _neighbours(frames: Floats) -> Iterator[tuple[int, int]]:
    for first, frame in enumerate(frames):
        for offset in np.flatnonzero(shared_area(frame, frames[first + 1 :]) > 0).tolist():
            yield first, first + 1 + offset


def _pairs(
    boxes: Floats, horizons: Floats, labels: NDArray[np.int64], views: Indices, frames: Floats
) -> tuple[Indices, Indices, Floats]:
    """Sightings from two views that may be of one object, and how well they agree."""
    starts = np.searchsorted(views, np.arange(len(frames) + 1)).tolist()

    def within(view: int, other: int) -> Indices:
        rows = slice(starts[view], starts[view + 1])
        return rows.start + np.flatnonzero(shared_area(boxes[rows], frames[other]) > 0)

    parts = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))]
    for one, other in _neighbours(frames):
        if starts[one] < starts[one + 1] and starts[other] < starts[other + 1]:
            a, b = within(one, other), within(other, one)
            rows, columns = np.nonzero(labels[a, None] == labels[b])
            a, b = a[rows], b[columns]
            agreement = iou(_as_seen(boxes[a], horizons[b]), _as_seen(boxes[b], horizons[a]))
            parts.append((a[close := agreement > _SAME], b[close], agreement[close]))
    first, second, agreement = (np.concatenate(column) for column in zip(*parts, strict=True))
    return first, second, agreement


def _as_seen(boxes: Floats, horizons: Floats) -> Floats:
    """Each box, cut where the one that it is compared with was cut."""
    seen = np.minimum(boxes * _OUTWARD, horizons) * _OUTWARD
    seen[:, 2:] = np.maximum(seen[:, 2:], seen[:, :2])
    return seen


def _group(
    first: Indices, second: Indices, agreement: Floats, scores: Floats, views: Indices
) -> Indices:
    """Join the surest pairs first. Two boxes that one view kept apart are never joined."""
    groups = np.arange(len(scores))
    order = np.argsort(-agreement * np.sqrt(scores[first] * scores[second]), kind="stable")
    view_of = views.tolist()
    members: dict[int, dict[int, int]] = {}  # for a sighting, its group: one row for each view
    for a, b in zip(first[order].tolist(), second[order].tolist(), strict=True):
        ours, theirs = (members.setdefault(row, {view_of[row]: row}) for row in (a, b))
        if ours.keys().isdisjoint(theirs):
            ours.update(theirs)
            members.update(dict.fromkeys(theirs.values(), ours))
    groups[list(members)] = [next(iter(group.values())) for group in members.values()]
    return groups


def _fits_a_tile(boxes: Floats, frames: Floats, side: float) -> NDArray[np.bool_]:
    """Whether some tile shows the box with room around it, and so had the best view of it."""
    fits = np.ones(len(boxes), bool)
    for low, high in (0, 2), (1, 3):  # the tiles are a grid, so each axis can be asked alone
        starts, ends = np.unique(frames[:-1, low]), np.unique(frames[:-1, high])
        starts[1:], ends[:-1] = starts[1:] + _MARGIN * side, ends[:-1] - _MARGIN * side
        fits &= boxes[:, high] <= ends[np.searchsorted(starts, boxes[:, low], "right") - 1]
    return fits


def _surest_points(
    points: Floats, order: Indices, starts: Indices, counted: NDArray[np.bool_]
) -> Floats:
    """The leading sighting's, unless that was cut: then each from the view that is surest of it."""
    surest, groups = points[order[starts]], np.searchsorted(starts, np.arange(len(order)), "right")
    for row, group in zip(order[counted].tolist(), (groups[counted] - 1).tolist(), strict=True):
        surer = points[row, :, 2] > surest[group, :, 2]
        surest[group, surer] = points[row, surer]
    return surest
