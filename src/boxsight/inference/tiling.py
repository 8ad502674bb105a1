"""Finds small objects in a large image: tile by tile, and once in the whole for the large ones."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxsight.errors import ImageError
from boxsight.geometry import nms
from boxsight.geometry.tiles import tile_windows
from boxsight.inference.merging import merge_views
from boxsight.inference.options import Rules
from boxsight.media.images import Pixels
from boxsight.objects import Objects
from boxsight.pipeline import run_in_order

# Finds the objects in one view. The number is of the views of that shape, this one included.
Look = Callable[[Pixels, Rules, int], Objects]

MOST_TILES = 20_000
_PIECE_CONF = 0.5  # times the threshold: a piece of an object scores less than the whole


def detect_in_tiles(pixels: Pixels, rules: Rules, look: Look, workers: int) -> Objects:
    assert rules.tile
    height, width = pixels.shape[:2]
    tiles = tile_windows(width, height, rules.tile)
    if len(tiles) > MOST_TILES:
        raise ImageError(
            f"{width}x{height} pixels are {len(tiles):,} tiles of {rules.tile},"
            f" and an image may have {MOST_TILES:,}"
        )
    lenient = replace(rules, conf=rules.conf * _PIECE_CONF)
    shrunk = replace(lenient, resize=replace(rules.resize, antialias=True))
    jobs = [partial(_look_through, look, pixels, tile, lenient, len(tiles)) for tile in tiles]
    whole = partial(look, pixels, shrunk, 1)  # first, since shrinking the image takes longest
    chunks = [[(len(jobs), whole)], *([pair] for pair in enumerate(jobs))]
    with closing(run_in_order([chunks], workers, ahead=0)) as results:
        found = list(results)
    objects = merge_views(found, np.vstack([tiles, [0, 0, width, height]]), rules.agnostic_nms)
    return _final(objects, rules)


def _look_through(
    look: Look, pixels: Pixels, window: NDArray[np.int64], rules: Rules, alike: int
) -> Objects:
    left, top, right, bottom = window.tolist()
    found = look(pixels[top:bottom, left:right], rules, alike)
    points = None if found.keypoints is None else found.keypoints + np.array([left, top, 0])
    return replace(found, boxes=found.boxes + np.array([left, top] * 2), keypoints=points)


def _final(objects: Objects, rules: Rules) -> Objects:
    assert objects.scores is not None
    kept = np.flatnonzero(objects.scores > rules.conf)
    if rules.iou is not None:  # joining pieces can make a box that another already is
        groups = None if rules.agnostic_nms else objects.labels[kept]
        kept = kept[nms(objects.boxes[kept], objects.scores[kept], rules.iou, groups)]
    return objects[kept[: rules.max_in_all]]
