"""Scales images: into a network's input, or down to a thumbnail."""

import cv2
import numpy as np

from boxsight.geometry.placement import Placement
from boxsight.media.images import Pixels

PADDING = (114, 114, 114)


def to_canvas(pixels: Pixels, placement: Placement, antialias: bool) -> Pixels:
    """`pixels`, laid out as `placement` says. The result may be the same array."""
    height, width = placement.scaled
    if placement.scaled != placement.original:
        if antialias:  # averaging only shrinks, and a stretch may shrink one axis and not the other
            shrunk = min(width, pixels.shape[1]), min(height, pixels.shape[0])
            pixels = np.asarray(cv2.resize(pixels, shrunk, interpolation=cv2.INTER_AREA))
        pixels = np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR))
    if placement.canvas != placement.scaled:
        top, left = placement.offset
        bottom, right = placement.canvas[0] - height - top, placement.canvas[1] - width - left
        pixels = np.asarray(
            cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PADDING)
        )
    return pixels


def shrink(pixels: Pixels, long_side: int) -> Pixels:
    """`pixels`, scaled down if need be to fit in a square. The result may be the same array."""
    height, width = pixels.shape[:2]
    if (scale := long_side / max(height, width)) >= 1:
        return pixels
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
