"""Searches for a recipe: Optuna proposes one, and a short run scores it on validation."""

import copy
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution

from boxsight.errors import SettingsError, TrainingError
from boxsight.files import write_whole
from boxsight.training.display import Display
from boxsight.training.job import Job
from boxsight.training.learner import Diverged, Learner
from boxsight.training.loader import Loader
from boxsight.training.recipe import Recipe
from boxsight.training.records import write_settings
from boxsight.training.schedule import Clock, Schedule
from boxsight.training.study import Study, Trial
from boxsight.training.validator import Validator
from boxsight.wording import quoted

_RANDOM_TRIALS = 5  # before the sampler goes by the scores
_ENOUGH_OF_A_TRIAL = 0.8  # with less than this share of a trial's time left, none is begun


class Tuner:
    """Its trials share one traced graph and one cache of images."""

    def __init__(
        self, study: Study, job: Job, loader: Loader, clock: Clock, display: Display
    ) -> None:
        self._study, self._job, self._loader = study, job, loader
        self._clock, self._display = clock, display
        whole, fixed = _space(job.plan.recipe), study.settings["hyp"]
        self._space = {name: values for name, values in whole.items() if name not in fixed}
        if not self._space:
            raise SettingsError("hyp sets every value that would be searched")
        self._validator = Validator(job, name="trial")
        self._validator.rehearse(job.detector.state_dict())
        if study.trial_seconds is None and not job.plan.epochs:
            study.trial_seconds = (study.budget - clock()) / (study.wanted or 1)
            if study.trial_seconds < 2 * self._validator.seconds:
                raise SettingsError("the trials would have no time to train; give more minutes")

    def run(self, folder: Path) -> float:
        """Add trials to the study while there is time, and give the best AP."""
        study, start = self._study, self._job.plan.recipe
        write_settings(folder, self._job)
        self._save(folder)
        if not _has_room(study):
            self._display.tell("warning: there is no room for another trial; give more --minutes")
        try:
            while _has_room(study):
                values = _propose(study, self._space, start, self._job.plan.seed)
                title = f"Trial {len(study.trials) + 1}"
                ap = self._try(replace(start, **values), title)
                study.trials.append(Trial(values, ap, self._clock() - study.spent))
                self._save(folder)
                outcome = "diverged" if ap is None else f"AP {ap:.3f}"
                best = "  best" if study.best is study.trials[-1] else ""
                self._display.tell(f"{title}: {outcome}{best}")
        except KeyboardInterrupt:
            self._display.tell(f"To carry on: boxsight tune --resume {quoted(folder)}")
            raise
        if study.best is None:
            raise TrainingError("every trial diverged; try a lower lr0, or --precision fp32")
        return study.best.ap or 0.0

    def _save(self, folder: Path) -> None:
        study = self._study
        best = replace(self._job.plan.recipe, **(study.best.values if study.best else {}))
        study.spent = self._clock()
        study.save(folder)
        write_whole(folder / "hyp.yaml", best.to_yaml())

    def _try(self, recipe: Recipe, title: str) -> float | None:
        """The AP of a short run, or None if it diverges."""
        study, plan = self._study, replace(self._job.plan, recipe=recipe)
        end = min(study.budget, study.spent + (study.trial_seconds or study.budget))
        steps = plan.steps(self._loader.batches.per_epoch)
        schedule = Schedule(steps, end, reserve=self._validator.seconds, last_tick=study.spent)
        detector = copy.deepcopy(self._job.detector)
        detector.set_dropout(recipe.dropout)
        learner = Learner(replace(self._job, detector=detector, plan=plan))
        with closing(self._loader.feed(schedule, recipe)) as batches, closing(self._display):
            while not schedule.done:
                try:
                    losses = learner.step(next(batches), schedule.step, schedule.rate(recipe))
                except Diverged:
                    return None
                schedule.step += 1
                schedule.tick(self._clock())
                self._display.step(title, schedule.progress(schedule.step), losses)
        return self._validator.score(learner.average).merit if learner.is_sound() else None


def _space(start: Recipe) -> dict[str, BaseDistribution]:
    """Flips and rotation are left out: only the data's owner knows if they are true to it."""
    rate = start.lr0 or Recipe.lr0
    return {
        "lr0": FloatDistribution(rate / 4, rate * 4, log=True),
        "trunk_lr": FloatDistribution(0.05, 1.5, log=True),
        "weight_decay": FloatDistribution(0.005, 0.5, log=True),
        "dropout": FloatDistribution(0, 0.2),
        "mosaic": FloatDistribution(0, 1),
        "focus": FloatDistribution(0, 1),
        "scale": FloatDistribution(0.1, 0.8),
        "hsv_s": FloatDistribution(0, 0.8),
        "hsv_v": FloatDistribution(0, 0.6),
    }


def _has_room(study: Study) -> bool:
    if not study.trials:
        return True
    usual = study.trial_seconds or max(trial.seconds for trial in study.trials)
    more_wanted = study.wanted is None or len(study.trials) < study.wanted
    return more_wanted and study.budget - study.spent > _ENOUGH_OF_A_TRIAL * usual


def _propose(
    study: Study, space: dict[str, BaseDistribution], start: Recipe, seed: int
) -> dict[str, float]:
    """First the starting recipe, so that the result is never worse than that."""
    if not study.trials:
        return {name: getattr(start, name) for name in space}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    own_seed = (seed + len(study.trials)) % 2**32
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=own_seed)
    memory = optuna.create_study(direction="maximize", sampler=sampler)
    for trial in study.trials:
        known = optuna.trial.create_trial(
            params=trial.values, distributions=space, value=trial.ap or 0.0
        )
        memory.add_trial(known)
    return memory.ask(space).params
