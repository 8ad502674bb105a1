"""`train` and `tune`, as Python calls and the commands both reach them."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from boxsight.data.dataset import Dataset
from boxsight.data.discovery import Format
from boxsight.data.findings import Findings
from boxsight.data.reader import read_dataset
from boxsight.devices.choice import choose_device
from boxsight.devices.team import join_team
from boxsight.errors import SettingsError, TrainingError
from boxsight.evaluation.result import Evaluation
from boxsight.files import Location
from boxsight.garbage import collecting_rarely
from boxsight.interrupts import handling_ctrl_c
from boxsight.privacy import disable_telemetry
from boxsight.ranks import this_rank, usable_cores
from boxsight.runs.folder import Destination
from boxsight.settings import check_range, share_out
from boxsight.training.display import Display
from boxsight.training.folders import LAST, WeightFiles, find_run, sole_use
from boxsight.training.options import Options, Resources
from boxsight.training.schedule import Clock
from boxsight.training.study import STUDY_FILE, Study

_TORCH_EXTRA = ("torch", "timm", "onnxscript", "safetensors", "tensorboard", "optuna", "scipy")


@dataclass(frozen=True)
class Run:
    """A finished training run. `evaluation` is of its best weights, on the validation images."""

    folder: Path
    weights: Path  # to train further
    onnx: Path  # to detect with, on a processor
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
    findings: Findings  # what was wrong with the dataset


@collecting_rarely()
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
    options, resources, destination = _share_out(settings, resume)
    device, team = choose_device(resources.device), join_team()
    display = Display(resources.quiet, silent=not team.rank.leads)
    last, folder = None, None
    if resume:
        last, folder = team.from_first(lambda: find_run(resume, destination, "train", LAST))
    dataset = None if last else _open(data, format, display)
    with _torch_session(device):
        from boxsight.training.following import follow
        from boxsight.training.job import describe, prepare
        from boxsight.training.loader import Loader
        from boxsight.training.resuming import open_last
        from boxsight.training.trainer import Trainer

        if stopped := open_last(last) if last else None:
            plan, done = stopped.state.plan, len(stopped.state.history.epochs)
            job = stopped.job(
                _open(data or plan.data, format or plan.format, display), device, team
            )
            display.tell(f"Resuming {describe(job)}, after epoch {done}")
        else:
            assert dataset is not None
            job = prepare(dataset, format, options, display.tell, device, team)
            display.tell(f"Training {describe(job)}")
        folder = folder or team.from_first(lambda: destination.make("train"))
        with closing(Loader(job, resources)) as loader:
            if team.rank.leads:
                with sole_use(folder):
                    evaluation = Trainer(job, loader, folder, clock, display, stopped).run()
            else:
                follow(job, loader, stopped.tensors if stopped else None)
    evaluation = team.from_first(lambda: evaluation)
    files = WeightFiles(folder)
    return Run(folder, files.best, files.onnx, evaluation)


@collecting_rarely()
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
    options, resources, destination = _share_out(settings, resume, ["minutes"])
    check_range("trials", trials, 1, 100_000)
    if options.patience:
        raise SettingsError("a trial is scored once, at its end, so patience is for train alone")
    if this_rank().count > 1:
        raise SettingsError("tune runs in one process; start it without torchrun")
    display, device = Display(resources.quiet), choose_device(resources.device)
    if resume:
        if trials:
            raise SettingsError("a resumed search keeps its trials' length; give it more minutes")
        file, folder = find_run(resume, destination, "tune", STUDY_FILE)
        study = Study.read(file)
        clock.add(study.spent)
        if options.minutes:
            study.extend(options.minutes)
        dataset = _open(data or study.data, format or study.format, display)
    else:
        dataset, folder = _open(data, format, display), None
        study = Study.begin(dataset, format, options, trials and int(trials), display.tell)
    with _torch_session(device):
        from boxsight.training.job import prepare
        from boxsight.training.loader import Loader
        from boxsight.training.tuner import Tuner

        job = prepare(dataset, study.format, study.options(), display.tell, device)
        study.check_labels(job.splits.fingerprint(keypoints=bool(job.card.keypoints)))
        with closing(Loader(job, resources)) as loader:
            tuner = Tuner(study, job, loader, clock, display)
            with sole_use(folder := folder or destination.make("tune")):
                best = tuner.run(folder)
    first, count = study.trials[0].ap, len(study.trials)
    return Search(folder, folder / "hyp.yaml", best, first, count, dataset.findings)


def _open(data: Dataset | Location | None, format: Format | None, display: Display) -> Dataset:
    if data is None:
        raise SettingsError("give one dataset: its folder or its main file")
    dataset = (
        data if isinstance(data, Dataset) else read_dataset(data, format, open_every_image=True)
    )
    for line in [*dataset.summary(), *dataset.findings.lines()]:
        display.tell(line)
    return dataset


def _share_out(settings: dict[str, Any], resume: object, changeable: Sequence[str] = ()) -> Any:
    """The options, the resources and the destination. NumPy's numbers become Python's."""
    plain = {
        k: v.tolist() if isinstance(v, np.generic | np.ndarray) else v for k, v in settings.items()
    }
    groups = share_out(plain, Options, Resources, Destination)
    if resume and any(f.name in settings and f.name not in changeable for f in fields(Options)):
        allowed = ", ".join([*changeable, "cache", "cache-gb", "workers", "device"])
        raise SettingsError(f"a resumed run keeps its own settings, all but {allowed} and quiet")
    return groups


@contextmanager
def _torch_session(device: str) -> Iterator[None]:
    """Imports torch, and gives a caller's program back its random state and its Ctrl-C."""
    disable_telemetry()
    if missing := [name for name in _TORCH_EXTRA if not find_spec(name)]:
        raise TrainingError(f"training needs boxsight's torch extra; {missing[0]} is not installed")
    import torch

    if this_rank().local_count > 1:  # torchrun would leave each with one thread
        torch.set_num_threads(usable_cores())
    gpus = [torch.device(device).index] if device.startswith("cuda") else []
    current = torch.cuda.device(gpus[0] if gpus else -1)
    with handling_ctrl_c(), torch.random.fork_rng(gpus), torch.enable_grad(), current:
        yield
