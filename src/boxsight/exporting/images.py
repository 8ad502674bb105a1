"""The images that an export is calibrated on, compared on and scored on."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from boxsight.card import Card
from boxsight.data.dataset import Dataset, Split
from boxsight.errors import DatasetError, ImageError
from boxsight.geometry.placement import place, with_size
from boxsight.geometry.tiles import tile_windows
from boxsight.media.images import Pixels, read_image
from boxsight.media.resize import to_canvas
from boxsight.media.sources import SAMPLES

_COMPARED = 3  # images in a batch, which no graph is traced with
_LARGEST_COMPARED = 1344  # pixels a side


class Chosen(NamedTuple):
    scored: Split
    calibration: list[str]  # none of them is scored


def choose_images(dataset: Dataset, calibrating: int) -> Chosen:
    """Training images are for calibration. With none, up to a third of the others are."""
    splits = dataset.splits
    scored = splits.get("val") or splits.get("test") or next(iter(splits.values()))
    if not calibrating:
        return Chosen(scored, [])
    random, unseen = np.random.default_rng(0), set(scored.paths)
    if pool := [path for path in splits.get("train", scored).paths if path not in unseen]:
        return Chosen(scored, [pool[n] for n in random.permutation(len(pool))[:calibrating]])
    if len(scored) < 3:
        raise DatasetError(f"{dataset.path} has too few images to both calibrate and score")
    taken, left = np.split(random.permutation(len(scored)), [min(calibrating, len(scored) // 3)])
    return Chosen(scored.subset(left), [scored.paths[n] for n in taken])


def views(paths: Iterable[str], card: Card) -> Iterator[Pixels]:
    """What the network is shown of each readable image: all of it, or one of its tiles."""
    random = np.random.default_rng(0)
    for path in paths:
        try:
            pixels = read_image(path)
        except ImageError:  # scoring names those that matter
            continue
        if card.tile:
            windows = tile_windows(pixels.shape[1], pixels.shape[0], card.tile)
            left, top, right, bottom = random.choice(windows)
            pixels = pixels[top:bottom, left:right].copy()
        yield pixels


def as_input(pixels: Pixels, card: Card) -> Pixels:
    height, width = pixels.shape[:2]
    return to_canvas(pixels, place(height, width, card.resize), card.resize.antialias)


def batch_to_compare(paths: list[str], card: Card, size: int | None) -> Pixels:
    """(B, H, W, 3): the first of `paths`, or else the samples. `size` is a batch that is fixed."""
    rule = card.resize
    if max(rule.size) > _LARGEST_COMPARED and not rule.fixed:
        rule = with_size(rule, (_LARGEST_COMPARED, _LARGEST_COMPARED))
    found = views([*paths, *map(str, sorted(SAMPLES.glob("*.jpg"), reverse=True))], card)
    images = [next(found) for _ in range(_COMPARED)]
    height, width = images[0].shape[:2]
    placement = place(height, width, rule)
    canvases = [
        to_canvas(np.asarray(cv2.resize(one, (width, height))), placement, rule.antialias)
        for one in images
    ]
    return np.stack(canvases).take(range(size or _COMPARED), 0, mode="wrap")
