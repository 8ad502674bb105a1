"""A small made-up dataset of shapes, for trying training out."""

import os
import tempfile
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from boxsight.data.dataset import Dataset, Split
from boxsight.data.reader import read_dataset
from boxsight.data.table import Table
from boxsight.data.writer import write_dataset
from boxsight.geometry.overlap import shared_area
from boxsight.media.images import Pixels, encode_image
from boxsight.settings import check_range

_CLASSES = ("circle", "square", "triangle")
_WIDTH, _HEIGHT = 192, 160
_SIDES = (22, 64)


def write_demo(output: str | os.PathLike[str], images: int = 240, seed: int = 0) -> Dataset:
    """Write circles, squares and triangles in YOLO's format, a fifth of them for validation.

    `output` must be new or empty.
    """
    check_range("images", images, 10, 100_000)
    check_range("seed", seed, 0, 2**32)
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as scratch:
        counts = {"train": images - images // 5, "val": images // 5}
        splits = {name: _split(Path(scratch), name, n, random) for name, n in counts.items()}
        write_dataset(Dataset(Path(scratch), "yolo", splits), output, "yolo")
    return read_dataset(output)


def _split(folder: Path, name: str, count: int, random: Generator) -> Split:
    paths, rows = [folder / f"{name}_{index:04}.jpg" for index in range(count)], []
    for index, path in enumerate(paths):
        pixels, objects = _scene(random)
        path.write_bytes(encode_image(pixels, quality=90))
        rows += [[index, *row] for row in objects]
    columns = np.array(rows).reshape(-1, 6)
    table = Table.of(columns[:, 0], columns[:, 2:], columns[:, 1])
    sizes = np.tile([_WIDTH, _HEIGHT], (count, 1))
    ids = tuple(range(len(_CLASSES)))
    return Split(name, list(map(str, paths)), [*range(count)], sizes, table, _CLASSES, ids)


def _scene(random: Generator) -> tuple[Pixels, list[list[int]]]:
    """Bright shapes on a dark, cloudy ground, with each one's label and box."""
    clouds = random.integers(0, 110, (4, 5, 3), np.uint8)
    smooth = cv2.resize(clouds, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    pixels = np.asarray(smooth, np.uint8)
    objects: list[list[int]] = []
    for label in random.integers(len(_CLASSES), size=random.integers(7)).tolist():
        side = 2 * int(random.integers(*_SIDES) // 2) + 1  # odd, so that it has a middle pixel
        left, top = random.integers((_WIDTH - side, _HEIGHT - side)).tolist()
        box = [left, top, left + side, top + side]
        if not any(shared_area(box, other[1:]) for other in objects):
            _draw(pixels, _CLASSES[label], box, random.integers(120, 256, 3).tolist())
            objects.append([label, *box])
    return pixels, objects


def _draw(pixels: Pixels, shape: str, box: list[int], colour: list[int]) -> None:
    left, top, right, bottom = box[0], box[1], box[2] - 1, box[3] - 1
    x, y = (left + right) // 2, (top + bottom) // 2
    if shape == "circle":
        cv2.circle(pixels, (x, y), x - left, colour, cv2.FILLED)
    elif shape == "square":
        cv2.rectangle(pixels, (left, top), (right, bottom), colour, cv2.FILLED)
    else:
        cv2.fillConvexPoly(pixels, np.array([(x, top), (right, bottom), (left, bottom)]), colour)
