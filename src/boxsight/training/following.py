"""Training in a process that is not the first of its team: it learns, and keeps no records."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace

from torch import Tensor

from boxsight.interrupts import uninterrupted
from boxsight.training.job import Job
from boxsight.training.learner import Diverged, Learner
from boxsight.training.loader import Loader
from boxsight.training.schedule import Schedule


def announce(job: Job, schedule: Schedule | None) -> Schedule | None:
    """The first's schedule before each step, since only its clock counts; None after the last."""
    return job.team.from_first(lambda: schedule)


def follow(job: Job, loader: Loader, saved: Mapping[str, Tensor] | None) -> None:
    learner, recipe = Learner(job), job.plan.recipe
    if saved:
        learner.restore(saved)
    if (first := announce(job, None)) is None:
        return
    schedule, latest = replace(first), first
    with closing(loader.feed(schedule, recipe)) as lessons:
        while True:
            with uninterrupted(), suppress(Diverged):  # the first sees it too, and ends the run
                learner.step(next(lessons), latest.step, latest.rate(recipe))
            if (following := announce(job, None)) is None:
                return
            latest, schedule.time_share = following, following.time_share
