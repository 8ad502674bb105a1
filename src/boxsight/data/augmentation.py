"""Random changes to one training image, which carry its boxes and keypoints along.

A matrix is (2, 3), and maps an image's x and y to a canvas's. Both count from the top left corner
of the first pixel.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from boxsight.geometry import box_area
from boxsight.media.images import Pixels
from boxsight.media.resize import PADDING
from boxsight.objects import Objects
from boxsight.settings import bounded, check_bounds

Matrix = NDArray[np.float64]

_LEAST_VISIBLE = 0.3  # of its area: an object cut to less is neither object nor background
LEAST_SIDE = 2.0  # in pixels, likewise
_LUMA = np.array([[0.299, 0.587, 0.114]] * 3)
_ABOUT_GREY = np.ones(3) / math.sqrt(3)


@dataclass(frozen=True)
class Augmentation:
    """Each is a chance, or the most that something may change either way. 0 turns it off."""

    mosaic: float = bounded(1.0, 0, 1)  # the chance of four images in one
    focus: float = bounded(0.8, 0, 1)  # that a mosaic's tile is of an object, rare classes first
    scale: float = bounded(0.4, 0, 0.9)
    stretch: float = bounded(0.1, 0, 0.9)  # of the aspect ratio
    translate: float = bounded(0.1, 0, 0.9)
    degrees: float = bounded(0.0, 0, 180)
    shear: float = bounded(0.0, 0, 40)  # in degrees
    fliplr: float = bounded(0.5, 0, 1)
    flipud: float = bounded(0.0, 0, 1)
    hsv_h: float = bounded(0.015, 0, 0.5)  # of the colour wheel
    hsv_s: float = bounded(0.5, 0, 1)
    hsv_v: float = bounded(0.3, 0, 1)

    def __post_init__(self) -> None:
        check_bounds(self)

    def eased(self) -> "Augmentation":
        """For the end of training, when images should look as they will in use."""
        return replace(self, mosaic=0.0, scale=self.scale / 2, translate=self.translate / 2)


def random_distortion(settings: Augmentation, random: Generator) -> NDArray[np.float64]:
    """Scale, stretch, shear, rotation and flips, as one (2, 2) matrix."""
    scale, stretch, turn, shear_x, shear_y, across, down = random.uniform(-1, 1, 7).tolist()
    scale, stretch = 1 + scale * settings.scale, (1 + settings.stretch) ** (stretch / 2)
    width = scale * stretch * (-1 if abs(across) < settings.fliplr else 1)
    height = scale / stretch * (-1 if abs(down) < settings.flipud else 1)
    lean_x, lean_y = (math.tan(math.radians(s * settings.shear)) for s in (shear_x, shear_y))
    angle = math.radians(turn * settings.degrees)
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, -sin], [sin, cos]]) @ [
        [width, lean_x * height],
        [lean_y * width, height],
    ]


def random_position(
    distortion: NDArray[np.float64],
    image: tuple[int, int],
    canvas: tuple[int, int],
    random: Generator,
    overshoot: float = 0.0,
    showing: NDArray[Any] | None = None,
) -> Matrix:
    """A matrix that puts a distorted image on a canvas, whose sizes are width and height.

    Along each axis the image covers the canvas if it is large enough, and else lies within it,
    give or take `overshoot` of the canvas. As much as can be of the box `showing` is in view.
    """
    linear, room = np.hstack([distortion, [[0], [0]]]), np.array(canvas)
    boxes = [[0, 0, *image]] if showing is None else [[0, 0, *image], showing]
    ends = _transform_boxes(np.array(boxes, np.float64), linear).reshape(-1, 2, 2)
    # The shifts that bring the near edge to the canvas's, and the far edge likewise.
    shifts = np.sort([-ends[:, 0], room - ends[:, 1]], 0)  # (least or most, image or box, x or y)
    least, most = shifts[0] - overshoot * room, shifts[1] + overshoot * room
    shift = least[-1] + random.random(2) * (most[-1] - least[-1])
    linear[:, 2] = shift.clip(least[0], most[0])
    return linear


def warp_image(pixels: Pixels, matrix: Matrix, canvas: tuple[int, int]) -> Pixels:
    """`pixels` on a grey canvas of this width and height."""
    centred = matrix.copy()  # OpenCV counts from the first pixel's centre
    centred[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5
    return np.asarray(cv2.warpAffine(pixels, centred, canvas, borderValue=PADDING))


def warp_objects(
    objects: Objects, matrix: Matrix, window: NDArray[Any], flip: tuple[int, ...] | None = None
) -> Objects:
    """The objects as they show through `window`, a box on the canvas.

    One that is mostly cut off, or shrunk to nothing, is marked as `crowd`. A keypoint that is cut
    off loses its label. `flip` is the order of the keypoints in a mirror.
    """
    assert objects.crowd is not None
    whole = _transform_boxes(objects.boxes, matrix)
    boxes = whole.reshape(-1, 2, 2).clip(window[:2], window[2:]).reshape(-1, 4)
    sides = (boxes[:, 2:] - boxes[:, :2]).min(1)
    slight = (box_area(boxes) < _LEAST_VISIBLE * box_area(whole)) | (sides < LEAST_SIDE)
    kept, points = sides > 0, objects.keypoints
    if points is not None:
        points = points[kept][:, list(flip)] if flip and _mirrors(matrix) else points[kept]
        places = points[..., :2] @ matrix[:, :2].T + matrix[:, 2]
        inside = ((places >= window[:2]) & (places <= window[2:])).all(-1)
        labelled = (inside & (points[..., 2] > 0))[..., None]
        points = np.concatenate([places, points[..., 2:]], -1) * labelled
    crowd = (objects.crowd | slight)[kept]
    return Objects(boxes[kept], objects.labels[kept], keypoints=points, crowd=crowd)


def jitter_colour(pixels: Pixels, settings: Augmentation, random: Generator) -> Pixels:
    """Hue, saturation and value as one matrix, which is far quicker than going by way of HSV."""
    hue, saturation, value = random.uniform(-1, 1, 3).tolist()
    turn = cv2.Rodrigues(_ABOUT_GREY * (2 * math.pi * hue * settings.hsv_h))[0]
    mixed = _LUMA + (1 + saturation * settings.hsv_s) * (turn - _LUMA)
    return np.asarray(cv2.transform(pixels, (1 + value * settings.hsv_v) * mixed))


def _transform_boxes(boxes: NDArray[Any], matrix: Matrix) -> NDArray[np.float64]:
    """The upright boxes around the transformed ones."""
    low, high, linear = boxes[:, :2], boxes[:, 2:], matrix[:, :2].T
    center, half = (low + high) / 2 @ linear + matrix[:, 2], (high - low) / 2 @ np.abs(linear)
    return np.concatenate([center - half, center + half], 1)


def _mirrors(matrix: Matrix) -> bool:
    return bool(np.linalg.det(matrix[:, :2]) < 0)
