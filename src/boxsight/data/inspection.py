"""Decodes every image of a dataset, to find the broken ones and the copies."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import cv2
import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import Dataset
from boxsight.data.findings import Kind
from boxsight.errors import ImageError
from boxsight.media.images import Pixels, decode, read_image
from boxsight.pipeline import run_in_order

# Two images are one if no cell of their thumbnails differs by more than resizing or saving again
# would explain. The small ones are kept for all images, and the large ones settle close cases.
_SMALL_SIDE, _SMALL_TOLERANCE = 16, 8
_LARGE_SIDE, _LARGE_TOLERANCE = 96, 32
_GRID_STEP = 16
_RECENT_IN_CELL = 64  # with a fixed camera all frames share a cell, and this bounds the work
_CLOSE_CASES = 2

Look = tuple[bytes, Pixels, str | None]  # the pixels' digest, a thumbnail, and any damage


def inspect_images(
    dataset: Dataset, tick: Callable[[], object] = lambda: None
) -> NDArray[np.int64]:
    """Add what is wrong with the images to the dataset's findings.

    Gives a number for each image, in the order of the splits, that its copies share.
    """
    paths = [path for split in dataset.splits.values() for path in split.paths]
    homes = [name for name, split in dataset.splits.items() for _ in split.paths]
    groups, copies = np.arange(len(paths)), _Copies(paths)
    workers = cv2.getNumberOfCPUs()
    jobs = ([[(0, partial(_look, path))]] for path in paths)
    for index, look in enumerate(run_in_order(jobs, workers, ahead=4 * workers)):
        tick()
        if isinstance(look, ImageError):
            if os.path.exists(paths[index]):  # reading the dataset has named the missing ones
                dataset.findings.add(Kind.UNREADABLE_IMAGE, str(look))
            continue
        digest, thumbnail, damage = look
        if damage:
            dataset.findings.add(Kind.DAMAGED_IMAGE, f"{paths[index]}: {damage}")
        groups[index] = first = copies.first_like(index, digest, thumbnail)
        if first != index:
            kind = Kind.DUPLICATE_IMAGE if homes[first] == homes[index] else Kind.LEAKED
            pair = (f"{paths[at]} ({homes[at]})" for at in (index, first))
            dataset.findings.add(kind, " is ".join(pair))
    return groups


def _look(path: str) -> Look | ImageError:
    try:
        pixels, damage = decode(path)
    except ImageError as error:
        return ImageError(str(error))
    return hashlib.sha256(pixels.data).digest(), _thumbnail(pixels, _SMALL_SIDE), damage


def _thumbnail(pixels: Pixels, side: int) -> Pixels:
    return np.asarray(cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA))


class _Copies:
    """Finds an earlier image with the same picture, in constant time an image."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._small = np.zeros((len(paths), _SMALL_SIDE, _SMALL_SIDE, 3), np.uint8)
        self._large = lru_cache(256)(lambda at: _thumbnail(read_image(paths[at]), _LARGE_SIDE))
        self._by_digest: dict[bytes, int] = {}
        self._by_cell: dict[bytes, list[int]] = defaultdict(list)

    def first_like(self, index: int, digest: bytes, thumbnail: Pixels) -> int:
        if digest not in self._by_digest:
            self._by_digest[digest] = self._first_alike(index, thumbnail)
        return self._by_digest[digest]

    def _first_alike(self, index: int, thumbnail: Pixels) -> int:
        cells = list(_cells(thumbnail))
        near = sorted({other for cell in cells for other in self._by_cell[cell][-_RECENT_IN_CELL:]})
        gaps = np.abs(self._small[near] - thumbnail.astype(np.int16)).max((1, 2, 3))
        for at in np.argsort(gaps, kind="stable")[:_CLOSE_CASES]:
            if gaps[at] <= _SMALL_TOLERANCE:
                gap = cv2.norm(self._large(index), self._large(near[at]), cv2.NORM_INF)
                if gap <= _LARGE_TOLERANCE:
                    return near[at]
        self._small[index] = thumbnail
        for cell in cells:
            self._by_cell[cell].append(index)
        return index


def _cells(thumbnail: Pixels) -> Iterator[bytes]:
    """An image's cell in each of seven shifted grids, over six averages of its pixels.

    Each dimension can part two close points in one grid at most, so some grid keeps them together.
    """
    half = _SMALL_SIDE // 2
    quarters = thumbnail.reshape(2, half, 2, half, 3).mean((1, 3, 4)).ravel()
    point = np.concatenate([quarters, np.diff(thumbnail.mean((0, 1)))])
    for shift in range(len(point) + 1):
        cell = point / _GRID_STEP + shift / (len(point) + 1)
        yield bytes([shift]) + np.floor(cell).astype(np.int8).tobytes()
