"""Makes batches in other processes. Threads would keep the one that drives a GPU from the GIL."""

import os
import warnings
from collections.abc import Generator, Iterable
from typing import Any

import cv2
from torch.utils.data import DataLoader, Dataset

from boxsight.data.augmentation import Augmentation
from boxsight.data.batches import Batches
from boxsight.data.image_cache import ImageCache
from boxsight.training.lesson import Lesson

Order = tuple[int, Augmentation]  # a step, and how its images are to be changed


def in_processes(
    batches: Batches, images: ImageCache, orders: Iterable[Order], workers: int, pinned: bool
) -> Generator[Lesson, None, None]:
    """They are forked, and so share the images that are in memory by then."""
    with warnings.catch_warnings(action="ignore"):  # its own idea of how many workers suit
        made = iter(
            DataLoader(
                _Lessons(batches, images),
                batch_size=None,
                sampler=orders,
                num_workers=workers,
                collate_fn=lambda item: item,
                pin_memory=pinned,
                worker_init_fn=_begin,
                multiprocessing_context="fork",
            )
        )
    for lesson, unreadable in made:
        for index, problem in unreadable.items():
            images.note_unreadable(index, problem)
        yield lesson


class _Lessons(Dataset[Any]):
    def __init__(self, batches: Batches, images: ImageCache) -> None:
        self._batches, self._images = batches, images

    def __getitem__(self, order: Any) -> tuple[Lesson, dict[int, str]]:
        return Lesson.of(self._batches.make(*order)), self._images.unreadable


def _begin(_: int) -> None:
    cv2.setNumThreads(0)
    os.setpgrp()  # so that signals to the run miss them: the trainer ends them, once it has saved
