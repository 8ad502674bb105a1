"""A run's settings with every gap filled, and the defaults that fill them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxsight.card import ResizeRule
from boxsight.data.dataset import Split
from boxsight.data.discovery import Format
from boxsight.errors import SettingsError
from boxsight.geometry.placement import place
from boxsight.inference.compiler import Precision
from boxsight.ranks import usable_cores
from boxsight.training.recipe import Recipe

_SMALLEST_SIDE = 12  # in pixels: what nine objects in ten should measure in the input
_USUAL_BATCH, _GPU_BATCH = 8, 16
_LEAST_SHARE = 4  # images for each process, whose batch norms see no others
_FREEZE_BELOW = 5000  # training images


@dataclass(frozen=True)
class Plan:
    """All that decides a run's weights, besides its data and its starting model."""

    data: str
    format: Format | None
    model: str
    imgsz: int
    canvas: tuple[int, int]  # the height and width of a training image
    batch_size: int
    epochs: int | None
    minutes: float | None
    patience: int
    frozen: tuple[int, ...]
    single_cls: bool
    seed: int
    precision: Precision
    recipe: Recipe

    @property
    def peak_rate(self) -> float:
        """A larger batch has a surer gradient, and can take a longer step."""
        return self.recipe.lr0 * math.sqrt(self.batch_size / _USUAL_BATCH)

    def steps(self, per_epoch: int) -> int | None:
        return None if self.epochs is None else self.epochs * per_epoch


def default_imgsz(split: Split) -> int:
    """Time grows with its square, so as small as leaves the small objects visible."""
    small = np.quantile(np.sqrt(split.box_shapes(long_side=1).prod(1)), 0.1)
    wanted = np.clip(_SMALLEST_SIDE / small, 320, 640)
    return int(max(64, min(wanted, np.median(split.sizes.max(1)))))


def default_epochs(images: int) -> int:
    """
    >>> default_epochs(50), default_epochs(500), default_epochs(50_000)
    (150, 54, 10)
    """
    return min(max(round(1200 / math.sqrt(images)), 10), 150)


def default_batch_size(images: int, gpu: bool = False, processes: int = 1, share: float = 1) -> int:
    """Small batches learn most for the time, and much hardware needs larger ones to keep busy."""
    each = _GPU_BATCH if gpu else int(share * min(_USUAL_BATCH * math.ceil(usable_cores() / 8), 32))
    wanted = min(each * processes, max(_USUAL_BATCH, images // 32), max(images, 2))
    return max(wanted, _LEAST_SHARE * processes if processes > 1 else 0)


def frozen_layers(
    freeze: int | Sequence[int] | None, layers: int, usual: int, images: int
) -> tuple[int, ...]:
    """The first layers cost most to train, and few images cannot improve on them."""
    if freeze is None:
        return tuple(range(min(usual, layers - 1) if images < _FREEZE_BELOW else 0))
    listed = np.atleast_1d(freeze).tolist()
    chosen = tuple(range(listed[0]) if len(listed) == 1 else listed)
    if chosen and max(chosen) >= layers:
        raise SettingsError(f"this model has {layers} layers that can be frozen, numbered from 0")
    return chosen


def usual_canvas(split: Split, rule: ResizeRule) -> tuple[int, int]:
    """The input of a middling image. A square would spend a quarter of the time on padding."""
    sample = split.sizes[:: len(split) // 1000 + 1].tolist()
    canvases = [place(height, width, rule).canvas for width, height in sample]
    height, width = np.quantile(canvases, 0.5, axis=0, method="higher").tolist()
    return height, width
