"""Training batches. Each depends only on the seed and its step, so a run can go on from any."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng
from numpy.typing import NDArray

from boxsight.data import augmentation
from boxsight.data.augmentation import Augmentation
from boxsight.data.dataset import Split
from boxsight.data.image_cache import ImageCache
from boxsight.media.images import Pixels
from boxsight.media.resize import PADDING
from boxsight.objects import Objects

_ORDER, _CHANGES = range(2)  # independent streams of one seed


class Batch(NamedTuple):
    images: Pixels  # (B, H, W, 3)
    objects: list[Objects]  # `crowd` marks the regions that are neither object nor background


class Batches:
    """Augmented images on a `canvas` of some height and width, `size` at a time.

    `flip` is the order of the keypoints in a mirror. Without it, a split that has keypoints is
    never mirrored, since a left eye would be taught as a right one. `share` is which of how many
    processes this is: each makes its own part of a batch.
    """

    def __init__(
        self,
        split: Split,
        images: ImageCache,
        canvas: tuple[int, int],
        size: int,
        seed: int,
        flip: tuple[int, ...] | None = None,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self._share = share
        self._split, self._images, self._flip = split, images, flip
        self.canvas, self._size, self._seed = canvas, size, seed
        self.per_epoch = -(-len(split) // size)
        table = split.table
        self._ignored = table.ignored
        self._starts = np.searchsorted(table.images, np.arange(len(split) + 1))
        # A class with a hundredth of the objects is chosen a tenth as often.
        chances = ~self._ignored / np.sqrt(split.counts().clip(1))[table.labels]
        self._cumulative_chances = np.cumsum(chances)

    def make(self, step: int, settings: Augmentation) -> Batch:
        """Each epoch shows every image once, besides the mosaics' other tiles."""
        if self._split.table.keypoints is not None and self._flip is None:
            settings = replace(settings, fliplr=0.0, flipud=0.0)
        epoch, place = divmod(step, self.per_epoch)
        order = _shuffled(len(self._split), self._seed, epoch)
        chosen = order.take(range(place * self._size, (place + 1) * self._size), mode="wrap")
        part, parts = self._share
        chosen = chosen[part::parts]
        random = default_rng([self._seed, _CHANGES, step, *[part] * (part > 0)])
        images = np.empty((len(chosen), *self.canvas, 3), np.uint8)
        objects = [
            self._compose(canvas, index, settings, random)
            for canvas, index in zip(images, chosen.tolist(), strict=True)
        ]
        return Batch(images, objects)

    def _compose(
        self, canvas: Pixels, index: int, settings: Augmentation, random: Generator
    ) -> Objects:
        height, width = self.canvas
        if random.random() >= settings.mosaic:
            return self._paste(canvas, (0, 0, width, height), index, None, settings, random)
        x, y = (random.uniform(0.25, 0.75, 2) * (width, height)).astype(int).tolist()
        tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        tiles.sort(key=lambda tile: (tile[0] - tile[2]) * (tile[3] - tile[1]))  # largest first
        sources = [(index, None), *(self._partner(settings, random) for _ in tiles[1:])]
        settings = replace(settings, translate=0.0)  # grey between the tiles would teach nothing
        return _join(
            [
                self._paste(canvas, tile, *source, settings, random)
                for tile, source in zip(tiles, sources, strict=True)
            ]
        )

    def _partner(self, settings: Augmentation, random: Generator) -> tuple[int, int | None]:
        """An image, and perhaps the row of an object that is to be in view."""
        chances = self._cumulative_chances
        if random.random() >= settings.focus or not chances[-1:].any():
            return int(random.integers(len(self._split))), None
        row = int(chances.searchsorted(random.random() * chances[-1], "right"))
        return int(self._split.table.images[row]), row

    def _paste(
        self,
        canvas: Pixels,
        tile: tuple[int, int, int, int],
        index: int,
        row: int | None,
        settings: Augmentation,
        random: Generator,
    ) -> Objects:
        left, top, right, bottom = tile
        pixels, rows = self._images[index], slice(*self._starts[index : index + 2])
        if pixels is None:  # unreadable, so blank and without its objects
            pixels, rows, row = np.full((1, 1, 3), PADDING, np.uint8), slice(0), None
        table, room = self._split.table, (right - left, bottom - top)
        size = pixels.shape[1], pixels.shape[0]
        scale = np.divide(size, self._split.sizes[index])  # from the labels' pixels to the cache's

        distortion = augmentation.random_distortion(settings, random)
        showing = None if row is None else table.boxes[row] * np.tile(scale, 2)
        matrix = augmentation.random_position(
            distortion, size, room, random, settings.translate, showing
        )
        warped = augmentation.warp_image(pixels, matrix, room)
        canvas[top:bottom, left:right] = augmentation.jitter_colour(warped, settings, random)

        matrix[:, :2] *= scale
        matrix[:, 2] += left, top
        points = None if table.keypoints is None else table.keypoints[rows]
        columns = {"keypoints": points, "crowd": self._ignored[rows]}
        objects = Objects(table.boxes[rows], table.labels[rows], **columns)  # type: ignore[arg-type]
        return augmentation.warp_objects(objects, matrix, np.array(tile), self._flip)


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return default_rng([seed, _ORDER, epoch]).permutation(count)


def _join(parts: list[Objects]) -> Objects:
    names = "boxes", "labels", "keypoints", "crowd"
    present = [name for name in names if getattr(parts[0], name) is not None]
    return Objects(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in present})  # type: ignore[arg-type]
