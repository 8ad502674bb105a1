"""Anchor shapes that suit a dataset."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxsight.geometry.overlap import pairwise_iou

_RESTARTS, _MOST_STEPS = 8, 100
_MOST_SHAPES = 10_000  # a sample of this size places the anchors as well as a million do


class Anchors(NamedTuple):
    shapes: NDArray[np.float64]  # (K, 2): width and height, smallest first
    mean_iou: float  # of each box with its best anchor


def shape_iou(a: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
    """The IoU of shapes (N, 2) and (K, 2), as boxes that share a corner: (N, K)."""
    first, second = (np.pad(np.asarray(s, np.float64), ((0, 0), (2, 0))) for s in (a, b))
    return pairwise_iou(first, second)


def kmeans_anchors(shapes: ArrayLike, count: int, seed: int = 0) -> Anchors:
    """Cluster box shapes (N, 2) with 1 - IoU as the distance.

    >>> kmeans_anchors([[10, 10], [10, 10], [40, 80]], 2).shapes.tolist()
    [[10.0, 10.0], [40.0, 80.0]]
    """
    shapes, random = np.asarray(shapes, np.float64).reshape(-1, 2), np.random.default_rng(seed)
    sample = random.permutation(shapes)[:_MOST_SHAPES]
    if not (shapes > 0).all():
        raise ValueError("widths and heights must be above 0")
    if not 0 < count <= (different := len(np.unique(sample, axis=0))):
        raise ValueError(f"{count} anchors cannot be made from {different} different shapes")
    tries = (_cluster(sample, count, random) for _ in range(_RESTARTS))
    best = max(tries, key=lambda anchors: shape_iou(sample, anchors).max(1).mean())
    blocks = np.array_split(shapes, len(shapes) // _MOST_SHAPES + 1)
    total = sum(shape_iou(block, best).max(1).sum() for block in blocks)
    return Anchors(best[np.argsort(best.prod(1), kind="stable")], float(total / len(shapes)))


def _cluster(
    shapes: NDArray[np.float64], count: int, random: np.random.Generator
) -> NDArray[np.float64]:
    # k-means++: each further seed is drawn from the shapes that the others fit worst.
    anchors = shapes[random.integers(len(shapes))][None]
    while len(anchors) < count:
        weights = (1 - shape_iou(shapes, anchors).max(1)) ** 2 + 1e-18
        anchors = np.vstack([anchors, random.choice(shapes, p=weights / weights.sum())])
    owners = np.full(len(shapes), -1)
    for _ in range(_MOST_STEPS):
        before, owners = owners, shape_iou(shapes, anchors).argmax(1)
        if (before == owners).all():
            break
        for index in np.unique(owners):  # a mean would be dragged towards the large boxes
            anchors[index] = np.median(shapes[owners == index], 0)
    return anchors
