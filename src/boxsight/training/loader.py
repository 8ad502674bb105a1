"""Hands the trainer its batches."""

import sys
from collections.abc import Generator
from functools import partial
from itertools import count

from boxsight.data.augmentation import Augmentation
from boxsight.data.batches import Batches
from boxsight.data.image_cache import ImageCache
from boxsight.devices.choice import CPU
from boxsight.pipeline import run_in_order
from boxsight.ranks import usable_cores
from boxsight.training.job import Job
from boxsight.training.lesson import Lesson
from boxsight.training.options import Resources
from boxsight.training.recipe import Recipe
from boxsight.training.schedule import Schedule
from boxsight.training.workers import in_processes


class Loader:
    def __init__(self, job: Job, resources: Resources) -> None:
        plan, train = job.plan, job.views.split
        layout = job.card.keypoints
        train, flip = (train, layout.flip) if layout else (train.without_keypoints(), None)
        budget, spill = int(resources.cache_gb * 1e9), resources.cache == "disk"
        self._images = ImageCache(
            train, job.card.resize, budget, spill, job.dataset.findings, job.views.windows
        )
        share = job.team.rank.number, job.team.rank.count
        self.batches = Batches(
            train, self._images, plan.canvas, plan.batch_size, plan.seed, flip, share
        )
        self._pinned = job.device.startswith("cuda")
        self._forks = job.device != CPU and sys.platform == "linux"
        # On few cores a worker would only stall torch's threads, which wait for each other.
        cores = usable_cores()
        usual = min(cores // 4, 8) if job.device == CPU else min(max(cores - 1, 1), 16)
        self._workers = usual if resources.workers is None else resources.workers
        if self._workers and self._forks:
            self._images.fill(self._workers)
        job.team.from_all(None)  # here, since a wait for gradients soon times out

    def feed(self, schedule: Schedule, recipe: Recipe) -> Generator[Lesson, None, None]:
        """Batches without end, from the schedule's present step."""
        orders = ((step, schedule.augmentation(recipe, step)) for step in count(schedule.step))
        if self._workers and self._forks:
            return in_processes(self.batches, self._images, orders, self._workers, self._pinned)
        if not self._workers:
            return (self._make(*order) for order in orders)
        jobs = ([[(0, partial(self._make, *order))]] for order in orders)
        return run_in_order(jobs, self._workers, ahead=self._workers)

    def _make(self, step: int, augmentation: Augmentation) -> Lesson:
        return Lesson.of(self.batches.make(step, augmentation))

    def close(self) -> None:
        self._images.close()
