"""`train` and `tune`, as Python calls and the commands both reach them."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from boxsight.data.dataset import Dataset
from boxsight.data.discovery import Format
from boxsight.data.reader import read_dataset
from boxsight.errors import SettingsError, TrainingError
from boxsight.evaluation.result import Evaluation
from boxsight.interrupts import handling_ctrl_c
from boxsight.privacy import disable_telemetry
from boxsight.runs.folder import Destination
from boxsight.settings import check_range, share_out
from boxsight.training.display import Display
from boxsight.training.options import Location, Options, Resources
from boxsight.training.schedule import Clock
from boxsight.training.study import STUDY_FILE, Study

_TORCH_EXTRA = ("torch", "timm", "onnxscript", "safetensors", "tensorboard", "optuna")


@dataclass(frozen=True)
class Run:
    """A finished training run. `evaluation` is of its best weights, on the validation images."""

    folder: Path
    weights: Path  # to train further
    onnx: Path  # to detect with
    evaluation: Evaluation

    @property
    def ap(self) -> float:
        return self.evaluation.ap

    @property
    def ap50(self) -> float:
        return self.evaluation.ap50


@dataclass(frozen=True)
class Search:
    """A finished search. `hyp` is the file of its best recipe, which `train` takes."""

    folder: Path
    hyp: Path
    ap: float
    starting_ap: float | None  # of the recipe that it began with; None if that diverged
    trials: int


def train(
    data: Dataset | Location | None = None,
    *,
    resume: bool | Location = False,
    format: Format | None = None,
    **settings: Any,
) -> Run:
    """Train a detector on a dataset, and leave its weights and records in `runs/train/exp`.

    The keywords are the flags of `boxsight train`, such as `model`, `minutes`, `epochs` and
    `imgsz`. `hyp` may be a mapping. `resume` is a run's folder, or True for the latest.
    """
    clock = Clock()
    options, resources, destination = share_out(settings, Options, Resources, Destination)
    display = Display(resources.quiet)
    if resume:
        _refuse_changes(options)
        last = _find_run(resume, destination, "train", "weights/last.safetensors")
    else:
        dataset = _open(data, format, display)
    with _torch_session():
        from boxsight.training.job import describe, prepare
        from boxsight.training.loader import Loader
        from boxsight.training.records import WeightFiles
        from boxsight.training.resuming import open_last
        from boxsight.training.trainer import Trainer

        if stopped := open_last(last) if resume else None:
            plan, done = stopped.state.plan, len(stopped.state.history.epochs)
            job = stopped.job(_open(data or plan.data, format or plan.format, display))
            folder = last.parent.parent if last.parent.name == "weights" else last.parent
            display.tell(f"Resuming {describe(job)}, after epoch {done}")
        else:
            job = prepare(dataset, format, options, display.tell)
            folder = destination.make("train")
            display.tell(f"Training {describe(job)}")
        with closing(Loader(job, resources)) as loader:
            evaluation = Trainer(job, loader, folder, clock, display, stopped).run()
    files = WeightFiles(folder)
    return Run(folder, files.best, files.onnx, evaluation)


def tune(
    data: Dataset | Location | None = None,
    *,
    trials: int | None = None,
    resume: bool | Location = False,
    format: Format | None = None,
    **settings: Any,
) -> Search:
    """Try recipes in short runs for `minutes` in all, and keep the best in `runs/tune/exp`.

    The time is shared among `trials` runs, unless `epochs` says how long each is. What `hyp` sets
    is not searched. The other keywords are `train`'s. With `resume`, `minutes` are further ones.
    """
    clock = Clock()
    options, resources, destination = share_out(settings, Options, Resources, Destination)
    check_range("trials", trials, 1, 100_000)
    if options.patience:
        raise SettingsError("a trial is scored once, at its end, so patience is for train alone")
    display = Display(resources.quiet)
    if resume:
        _refuse_changes(options, "minutes")
        if trials:
            raise SettingsError("a resumed search keeps its trials' length; give it more minutes")
        file = _find_run(resume, destination, "tune", STUDY_FILE)
        study, folder = Study.read(file), file.parent
        clock.add(study.spent)
        if options.minutes:
            study.extend(options.minutes)
        dataset = _open(data or study.data, format or study.format, display)
    else:
        dataset = _open(data, format, display)
        study = Study.begin(dataset, format, options, trials, display.tell)
    with _torch_session():
        from boxsight.training.job import prepare
        from boxsight.training.loader import Loader
        from boxsight.training.tuner import search

        job = prepare(dataset, study.format, study.options(), display.tell)
        study.check_labels(job.splits.fingerprint())
        folder = folder if resume else destination.make("tune")
        with closing(Loader(job, resources)) as loader, closing(display):
            best = search(study, job, loader, folder, clock, display)
    return Search(folder, folder / "hyp.yaml", best, study.trials[0].ap, len(study.trials))


def _open(data: Dataset | Location | None, format: Format | None, display: Display) -> Dataset:
    if data is None:
        raise SettingsError("give one dataset: its folder or its main file")
    dataset = (
        data if isinstance(data, Dataset) else read_dataset(data, format, open_every_image=True)
    )
    for line in [*dataset.summary(), *dataset.findings.lines()]:
        display.tell(line)
    return dataset


def _refuse_changes(options: Options, *allowed: str) -> None:
    for item in fields(Options):
        if item.name not in allowed and getattr(options, item.name) != item.default:
            flag = item.name.replace("_", "-")
            raise SettingsError(f"a resumed run keeps its own settings, so {flag} cannot be given")


def _find_run(resume: bool | Location, destination: Destination, command: str, file: str) -> Path:
    """The `file` of the run that `resume` names, or else of the latest one."""
    if isinstance(resume, bool):
        wanted = destination.wanted(command)
        named = destination.name != Destination.name
        found = wanted.glob(file) if named else wanted.parent.glob(f"*/{file}")
        if latest := max(found, key=lambda path: path.stat().st_mtime, default=None):
            return latest
        raise TrainingError(f"there is no run to resume in {wanted if named else wanted.parent}")
    given = Path(os.path.expanduser(resume))  # noqa: PTH111
    for path in given / file, given / Path(file).name, given:
        if path.is_file():
            return path
    raise TrainingError(f"{given} is not a run: there is no {file} in it")


@contextmanager
def _torch_session() -> Iterator[None]:
    """Imports torch, and gives a caller's program back its random state and its Ctrl-C."""
    disable_telemetry()
    if missing := [name for name in _TORCH_EXTRA if not find_spec(name)]:
        raise TrainingError(f"training needs boxsight's torch extra; {missing[0]} is not installed")
    import torch

    with handling_ctrl_c(), torch.random.fork_rng(devices=[]), torch.enable_grad():
        yield
