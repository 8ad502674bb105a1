"""IoU and its variants. They are element-wise and broadcast: (..., 4) and (..., 4) give (...)."""

import math
from collections.abc import Callable

from boxsight.geometry.arrays import Array, as_floats, namespace
from boxsight.geometry.boxes import box_area


def iou(a: Array, b: Array) -> Array:
    """Intersection over union. Two empty boxes give 0.

    >>> round(float(iou([0.57, 0.3, 0.92, 0.9], [0.55, 0.2, 0.9, 0.88])), 4)
    0.7459
    """
    return _ratio(*_intersection_and_union(as_floats(a), as_floats(b)))


def giou(a: Array, b: Array) -> Array:
    """Generalised IoU: less the share of the enclosing box that neither box covers."""
    a, b = as_floats(a), as_floats(b)
    intersection, union = _intersection_and_union(a, b)
    width, height = _enclosing_size(a, b)
    return _ratio(intersection, union) - _ratio(width * height - union, width * height)


def diou(a: Array, b: Array) -> Array:
    """Distance IoU: less the centres' squared distance over the enclosing diagonal's."""
    a, b = as_floats(a), as_floats(b)
    return iou(a, b) - _center_penalty(a, b)


def ciou(a: Array, b: Array) -> Array:
    """Complete IoU: distance IoU, less a term for the difference in aspect ratio."""
    a, b = as_floats(a), as_floats(b)
    overlap = iou(a, b)
    v = 4 / math.pi**2 * (_aspect_angle(a) - _aspect_angle(b)) ** 2
    alpha = _ratio(v, 1 - overlap + v)
    if hasattr(alpha, "detach"):
        alpha = alpha.detach()  # a weight, not a term to optimise
    return overlap - _center_penalty(a, b) - alpha * v


def shared_area(a: Array, b: Array) -> Array:
    """The area of the intersection."""
    return _intersection_and_union(as_floats(a), as_floats(b))[0]


def pairwise_iou(a: Array, b: Array, measure: Callable[[Array, Array], Array] = iou) -> Array:
    """Every box of `a` against every box of `b`: (..., N, 4) and (..., M, 4) give (..., N, M).

    `measure` may be `giou`, `diou` or `ciou`.
    """
    return measure(as_floats(a)[..., :, None, :], as_floats(b)[..., None, :, :])


def _ratio(numerator: Array, denominator: Array) -> Array:
    # Where the denominator is 0 so is the numerator. An epsilon would shift every other result.
    return numerator / (denominator + (denominator == 0))


def _intersection_and_union(a: Array, b: Array) -> tuple[Array, Array]:
    xp = namespace(a)
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    intersection = width.clip(0, None) * height.clip(0, None)
    return intersection, box_area(a) + box_area(b) - intersection


def _enclosing_size(a: Array, b: Array) -> tuple[Array, Array]:
    xp = namespace(a)
    size = xp.maximum(a[..., 2:], b[..., 2:]) - xp.minimum(a[..., :2], b[..., :2])
    return size[..., 0], size[..., 1]


def _center_penalty(a: Array, b: Array) -> Array:
    shift = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    width, height = _enclosing_size(a, b)
    return _ratio((shift**2).sum(-1), width**2 + height**2)


def _aspect_angle(boxes: Array) -> Array:
    width, height = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    # atan2 has no gradient at (0, 0).
    return namespace(boxes).atan2(width, height + ((width == 0) & (height == 0)))
