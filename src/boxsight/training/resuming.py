"""`last.safetensors`: a model, and all that its run needs to go on."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
from torch import Tensor

from boxsight.card import Card
from boxsight.data.dataset import Dataset
from boxsight.data.views import training_views
from boxsight.detectors.base import Trainable
from boxsight.devices.choice import choose_precision
from boxsight.errors import ModelError, SettingsError, TrainingError, reason
from boxsight.team import Team
from boxsight.training.history import History
from boxsight.training.job import Job
from boxsight.training.learner import Learner
from boxsight.training.plan import Plan
from boxsight.training.schedule import Schedule
from boxsight.training.splits import choose_splits
from boxsight.weights.saved import Progress, load_model, load_progress, save_model
from boxsight.wording import quoted

RUN_VERSION = 1


@dataclass(frozen=True)
class State:
    plan: Plan
    fingerprint: str  # of the labels
    schedule: Schedule
    history: History
    version: int = RUN_VERSION


class Stopped(NamedTuple):
    """A run as it was last saved."""

    path: Path
    state: State
    tensors: Mapping[str, Tensor]
    detector: Trainable
    card: Card

    def job(self, dataset: Dataset, device: str, team: Team) -> Job:
        plan = self.state.plan
        splits = choose_splits(dataset, plan.single_cls)
        if splits.fingerprint(keypoints=bool(self.card.keypoints)) != self.state.fingerprint:
            raise TrainingError(
                f"the labels or images of {dataset.path} have changed since this run began;"
                " to go on from its weights:"
                f" boxsight train {quoted(dataset.path)} --weights {quoted(self.path)}"
            )
        plan = replace(plan, data=str(dataset.path.absolute()))  # it may have moved
        try:
            choose_precision(plan.precision, device, safe=True, learning=True)
        except SettingsError:  # it was begun on another device
            plan = replace(plan, precision="auto")
        views = training_views(splits.train, self.card.tile)
        return Job(plan, dataset, splits, views, self.detector, self.card, device, team)


class _Header(msgspec.Struct):
    version: int


def save_last(path: Path, state: State, learner: Learner, card: Card) -> None:
    # By way of `json`, which can write a path that is not valid UTF-8.
    facts = json.dumps(msgspec.to_builtins(state))
    save_model(path, learner.average, card, Progress(facts, learner.state()))


def open_last(path: Path) -> Stopped:
    try:
        if (progress := load_progress(path)) is None:
            raise ModelError("it is a model and not a run; only last.safetensors can be resumed")
        facts = json.loads(progress.facts)
        if (version := msgspec.convert(facts, _Header).version) > RUN_VERSION:
            raise ModelError(f"its run is of version {version}, which needs a newer boxsight")
        return Stopped(path, msgspec.convert(facts, State), progress.tensors, *load_model(path))
    except (ModelError, OSError, ValueError, msgspec.MsgspecError) as error:
        raise TrainingError(f"{path}: {reason(error)}") from error
