"""What training sees of each image: the whole of it or, when it is tiled, what detection will."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxsight.data.augmentation import warp_objects
from boxsight.data.dataset import Split
from boxsight.data.table import Table
from boxsight.geometry.overlap import shared_area
from boxsight.geometry.tiles import OVERLAP, tile_windows
from boxsight.objects import Objects


class Views(NamedTuple):
    """A split with a row for each view, whose boxes count from the view's own corner."""

    split: Split
    windows: NDArray[np.int64] | None  # (V, 4): each view's box in its file; None if all are whole
    closest: Split  # without the whole passes over tiled images: defaults are to suit these


class _View(NamedTuple):
    image: int
    window: NDArray[np.int64]
    objects: Objects
    overview: bool = False


def training_views(split: Split, tile: int | None) -> Views:
    """Every tile with an object, and as many without; and whole images, for the large objects."""
    if not tile or split.sizes.max() <= tile:
        return Views(split, None, split)
    views = [view for index in range(len(split)) for view in _views_of(split, index, tile)]
    empty = np.flatnonzero([np.all(view.objects.crowd) for view in views])
    surplus = set(np.random.default_rng(0).permutation(empty)[len(views) - len(empty) :].tolist())
    views = [view for number, view in enumerate(views) if number not in surplus]

    def column(name: str) -> NDArray[np.float32]:
        return np.concatenate([getattr(view.objects, name) for view in views])

    table = Table.of(
        np.repeat(np.arange(len(views)), [len(view.objects) for view in views]),
        column("boxes"),
        column("labels"),
        crowd=column("crowd"),
        keypoints=None if split.table.keypoints is None else column("keypoints"),
    )
    windows = np.array([view.window for view in views])
    tiled = replace(
        split,
        paths=[split.paths[view.image] for view in views],
        ids=list(range(len(views))),
        sizes=windows[:, 2:] - windows[:, :2],
        table=table,
        as_written=None,
    )
    closest = tiled.subset([number for number, view in enumerate(views) if not view.overview])
    return Views(tiled, windows, tiled if closest.table.crowd.all() else closest)


def _views_of(split: Split, index: int, tile: int) -> list[_View]:
    _, _, width, height, objects = split[index]
    ignored = split.table.ignored[split.table.rows(index)]
    objects = Objects(objects.boxes, objects.labels, keypoints=objects.keypoints, crowd=ignored)
    views = []
    for window in tile_windows(width, height, tile):
        inside = objects[shared_area(objects.boxes, window) > 0]
        shift, frame = np.c_[np.eye(2), -window[:2]], window - np.tile(window[:2], 2)
        views.append(_View(index, window, warp_objects(inside, shift, frame)))
    # Some tile shows all of an object that is no larger than the overlap.
    left_out = ignored | ((objects.boxes[:, 2:] - objects.boxes[:, :2]).max(1) <= OVERLAP * tile)
    if len(views) > 1 and not left_out.all():
        whole = np.array([0, 0, width, height])
        views.append(_View(index, whole, replace(objects, crowd=left_out), overview=True))
    return views
