"""The two forms of a box. Each function takes one box or any batch: shape (..., 4)."""

from boxsight.geometry.arrays import Array, as_floats, namespace


def corners_to_center(boxes: Array) -> Array:
    """x1, y1, x2, y2 to cx, cy, w, h.

    >>> corners_to_center([60, 45, 378, 516]).tolist()
    [219.0, 280.5, 318.0, 471.0]
    """
    boxes = as_floats(boxes)
    low, high = boxes[..., :2], boxes[..., 2:]
    return namespace(boxes).concat([(low + high) / 2, high - low], -1)


def center_to_corners(boxes: Array) -> Array:
    """cx, cy, w, h to x1, y1, x2, y2.

    >>> center_to_corners([219, 280.5, 318, 471]).tolist()
    [60.0, 45.0, 378.0, 516.0]
    """
    boxes = as_floats(boxes)
    center, half = boxes[..., :2], boxes[..., 2:] / 2
    return namespace(boxes).concat([center - half, center + half], -1)


def box_area(boxes: Array) -> Array:
    """The areas of corner-form boxes: (..., 4) to (...)."""
    boxes = as_floats(boxes)
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def clip_boxes(boxes: Array, width: float, height: float) -> Array:
    """Corner-form boxes, cut to lie inside an image."""
    boxes = as_floats(boxes)
    limits = enumerate([width, height, width, height])
    return namespace(boxes).stack([boxes[..., n].clip(0, limit) for n, limit in limits], -1)
