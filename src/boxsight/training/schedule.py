"""How far through its training a run is, by steps or by the clock, and what follows from that."""

import time
from dataclasses import dataclass

from boxsight.data.augmentation import Augmentation
from boxsight.training.recipe import Recipe


class Clock:
    """The seconds that a run has taken, those before it was stopped included."""

    def __init__(self) -> None:
        self._start = time.monotonic()

    def add(self, seconds: float) -> None:
        self._start -= seconds

    def __call__(self) -> float:
        return time.monotonic() - self._start


@dataclass
class Schedule:
    """It ends after `steps`, or `reserve` seconds before `seconds` are up, whichever is sooner."""

    steps: int | None
    seconds: float | None
    reserve: float = 0.0
    step: int = 0
    time_share: float = 0.0
    last_tick: float = 0.0

    def tick(self, now: float) -> None:
        """Take note of the time, so that what is left of the schedule fits what is left of that."""
        if self.seconds is not None:
            passed, left = now - self.last_tick, self.seconds - self.reserve - now
            undone = (1 - self.time_share) * left / (passed + left) if left > 0 else 0.0
            self.time_share = 1 - undone
        self.last_tick = now

    def progress(self, step: int) -> float:
        """From 0 to 1. A run by epochs never looks at the clock, so it can be repeated exactly."""
        return min(1.0, max(step / self.steps if self.steps else 0.0, self.time_share))

    @property
    def done(self) -> bool:
        return self.step > 0 and self.progress(self.step) >= 1

    def rate(self, recipe: Recipe) -> float:
        """The learning rate as a share of its highest: a short rise, then a straight fall."""
        progress = self.progress(self.step)
        rise = min(1.0, 0.05 + progress / recipe.warmup) if recipe.warmup else 1.0
        return rise * (1 - progress * (1 - recipe.lrf))

    def augmentation(self, recipe: Recipe, step: int) -> Augmentation:
        return recipe.eased() if self.progress(step) > 1 - recipe.ease else recipe
