"""Hands the trainer its batches."""

from collections.abc import Generator
from functools import partial
from itertools import count

import cv2

from boxsight.data.batches import Batch, Batches
from boxsight.data.image_cache import ImageCache
from boxsight.pipeline import run_in_order
from boxsight.training.job import Job
from boxsight.training.options import Resources
from boxsight.training.recipe import Recipe
from boxsight.training.schedule import Schedule


class Loader:
    def __init__(self, job: Job, resources: Resources) -> None:
        plan, train = job.plan, job.views.split
        layout = job.card.keypoints
        train, flip = (train, layout.flip) if layout else (train.without_keypoints(), None)
        budget, spill = int(resources.cache_gb * 1e9), resources.cache == "disk"
        self._images = ImageCache(
            train, job.card.resize, budget, spill, job.dataset.findings, job.views.windows
        )
        self.batches = Batches(train, self._images, plan.canvas, plan.batch_size, plan.seed, flip)
        # On few cores a worker would only stall torch's threads, which wait for each other.
        usual = min(cv2.getNumberOfCPUs() // 4, 8)
        self._workers = usual if resources.workers is None else resources.workers

    def feed(self, schedule: Schedule, recipe: Recipe) -> Generator[Batch, None, None]:
        """Batches without end, from the schedule's present step."""
        jobs = (
            partial(self.batches.make, step, schedule.augmentation(recipe, step))
            for step in count(schedule.step)
        )
        if not self._workers:
            return (job() for job in jobs)
        return run_in_order(([[(0, job)]] for job in jobs), self._workers, ahead=self._workers)

    def close(self) -> None:
        self._images.close()
