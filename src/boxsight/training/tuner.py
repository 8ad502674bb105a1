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
from boxsight.training.plan import Plan
from boxsight.training.recipe import Recipe
from boxsight.training.records import write_settings
from boxsight.training.schedule import Clock, Schedule
from boxsight.training.study import Study, Trial
from boxsight.training.validator import Validator
from boxsight.wording import quoted

_RANDOM_TRIALS = 5  # before the sampler goes by the scores
_ENOUGH_OF_A_TRIAL = 0.8  # with less than this share of a trial's time left, none is begun


def search(
    study: Study, job: Job, loader: Loader, folder: Path, clock: Clock, display: Display
) -> float:
    """Add trials to `study` while there is time, and give the best AP."""
    start = job.plan.recipe
    space = {n: d for n, d in _space(start).items() if n not in study.settings["hyp"]}
    if not space:
        raise SettingsError("hyp sets every value that would be searched")
    validator = Validator(job, name="trial")
    validator.rehearse(job.detector.state_dict())
    if study.trial_seconds is None and not job.plan.epochs:
        study.trial_seconds = max(study.budget - clock(), 0) / (study.wanted or 1)
    write_settings(folder, job)
    try:
        while True:
            best = study.best
            write_whole(
                folder / "hyp.yaml", replace(start, **best.values if best else {}).to_yaml()
            )
            study.spent = clock()
            study.save(folder)
            if not _has_room(study):
                break
            values = _propose(study, space, start, job.plan.seed)
            plan = replace(job.plan, recipe=replace(start, **values))
            title = f"Trial {len(study.trials) + 1}"
            ap = _try(
                job,
                plan,
                _schedule(study, plan, loader, validator),
                loader,
                validator,
                clock,
                display,
                title,
            )
            study.trials.append(Trial(values, ap, clock() - study.spent))
            outcome = "diverged" if ap is None else f"AP {ap:.3f}"
            display.tell(f"{title}: {outcome}{'  best' * (study.best is study.trials[-1])}")
    except KeyboardInterrupt:
        display.tell(f"To carry on: boxsight tune --resume {quoted(folder)}")
        raise
    if best is None:
        raise TrainingError("every trial diverged; try a lower lr0, or --precision fp32")
    return best.ap or 0.0


def _space(start: Recipe) -> dict[str, BaseDistribution]:
    """Flips and rotation are left out: only the data's owner knows if they are true to it."""
    rate = start.lr0 or Recipe.lr0
    return {
        "lr0": FloatDistribution(rate / 4, rate * 4, log=True),
        "trunk_lr": FloatDistribution(0.1, 1.5, log=True),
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


def _schedule(study: Study, plan: Plan, loader: Loader, validator: Validator) -> Schedule:
    steps = plan.epochs and plan.epochs * loader.batches.per_epoch
    end = min(study.budget, study.spent + (study.trial_seconds or study.budget))
    return Schedule(steps, end, reserve=validator.seconds, last_tick=study.spent)


def _try(
    job: Job,
    plan: Plan,
    schedule: Schedule,
    loader: Loader,
    validator: Validator,
    clock: Clock,
    display: Display,
    title: str,
) -> float | None:
    detector = copy.deepcopy(job.detector)
    detector.set_dropout(plan.recipe.dropout)
    learner = Learner(detector, plan)
    with closing(loader.feed(schedule, plan.recipe)) as batches, closing(display):
        while not schedule.done:
            try:
                losses = learner.step(next(batches), schedule.step, schedule.rate(plan.recipe))
            except Diverged:
                return None
            schedule.step += 1
            schedule.tick(clock())
            display.step(title, schedule.progress(schedule.step), losses)
    return validator.score(learner.average).ap if learner.is_sound() else None
