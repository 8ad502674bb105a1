"""Where an image lies in a network's input, and the way back."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from boxsight.card import ResizeRule
from boxsight.geometry.boxes import clip_boxes


@dataclass(frozen=True)
class Placement:
    """An image, scaled and centred on a canvas. Each size is height, width."""

    original: tuple[int, int]
    scaled: tuple[int, int]
    canvas: tuple[int, int]

    @property
    def offset(self) -> tuple[int, int]:
        """The padding above and to the left."""
        return (self.canvas[0] - self.scaled[0]) // 2, (self.canvas[1] - self.scaled[1]) // 2

    def to_original(self, boxes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Boxes (N, 4) on the canvas, in the original image's pixels and clipped to it."""
        corners = self._back(boxes.reshape(-1, 2)).reshape(-1, 4)
        return clip_boxes(corners, self.original[1], self.original[0])

    def points_to_original(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        """Likewise for keypoints (..., 3), whose third number is kept."""
        places = self._back(points[..., :2]).clip(0, np.array(self.original[::-1], np.float32))
        return np.concatenate([places, points[..., 2:]], -1)

    def _back(self, places: NDArray[np.float32]) -> NDArray[np.float32]:
        # Rounding the scaled size gives each axis its own factor.
        factors = np.divide(self.original, self.scaled)[::-1].astype(np.float32)
        return (places - np.array(self.offset[::-1], np.float32)) * factors


def place(height: int, width: int, rule: ResizeRule) -> Placement:
    """Apply a model's resize rule to an image's size.

    >>> place(720, 1280, ResizeRule("pad", (640, 640), multiple=32))
    Placement(original=(720, 1280), scaled=(360, 640), canvas=(384, 640))
    """
    scale = min(rule.size[0] / height, rule.size[1] / width)
    if rule.mode == "stretch":
        scaled = rule.size
    elif rule.mode == "pad":
        scaled = max(round(height * scale), 1), max(round(width * scale), 1)
    elif rule.round_down:
        scale = min(scale, rule.short_side / min(height, width)) if rule.short_side else scale
        scaled = max(int(height * scale), 1), max(int(width * scale), 1)
    else:
        # As DETR's own preprocessing: the short side is rounded, and the long one rounded down.
        short, long = sorted((height, width))
        exact = min(short * scale, rule.short_side or short * scale)
        sides = max(round(exact), 1), max(int(exact * long / short), 1)
        scaled = sides if height <= width else sides[::-1]
    canvas = rule.size if rule.fixed else _round_up(scaled, rule.multiple)
    return Placement((height, width), scaled, canvas)


def with_size(rule: ResizeRule, size: tuple[int, int]) -> ResizeRule:
    """`rule` at a size that the user chose."""
    return replace(rule, size=_round_up(size, rule.multiple), short_side=None)


def _round_up(size: tuple[int, int], multiple: int) -> tuple[int, int]:
    return size[0] + -size[0] % multiple, size[1] + -size[1] % multiple
