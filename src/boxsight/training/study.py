"""The record of a search for a recipe, from which it can be resumed."""

import csv
import io
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from boxsight.data.dataset import Dataset
from boxsight.data.discovery import Format
from boxsight.errors import TrainingError, reason
from boxsight.files import write_whole
from boxsight.training.options import Options

STUDY_FILE = Path("study.json")
STUDY_VERSION = 1

_USUAL_MINUTES, _USUAL_TRIALS = 60.0, 12


@dataclass(frozen=True)
class Trial:
    values: dict[str, float]
    ap: float | None  # None if it diverged
    seconds: float


@dataclass
class Study:
    data: str
    format: Format | None
    settings: dict[str, Any]  # of `Options`; its `hyp` is the values that are not searched
    budget: float  # in seconds, as are the others
    wanted: int | None  # trials
    spent: float = 0.0
    trial_seconds: float | None = None  # settled at the start, so that all trials are alike
    fingerprint: str | None = None
    trials: list[Trial] = field(default_factory=list)
    version: int = STUDY_VERSION

    @staticmethod
    def begin(
        dataset: Dataset,
        format: Format | None,
        options: Options,
        trials: int | None,
        tell: Callable[[str], object],
    ) -> "Study":
        fixed, notes = options.recipe_values()
        for line in notes:
            tell(line)
        model = os.fspath(options.model)
        model = os.path.abspath(model) if Path(model).is_file() else model  # noqa: PTH100
        minutes = options.minutes or _USUAL_MINUTES
        settings = asdict(options) | {"model": model, "hyp": fixed, "minutes": minutes}
        wanted = trials or (None if options.epochs else _USUAL_TRIALS)
        return Study(str(dataset.path.absolute()), format, settings, 60 * minutes, wanted)

    @staticmethod
    def read(path: Path) -> "Study":
        try:
            study = msgspec.convert(json.loads(path.read_bytes()), Study)
            if study.version > STUDY_VERSION:
                raise ValueError(f"it is of version {study.version}, which needs a newer boxsight")
            study.options()
        except (OSError, ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
            raise TrainingError(f"{path}: {reason(error)}") from error
        return study

    def options(self) -> Options:
        return Options(**self.settings)

    def extend(self, minutes: float) -> None:
        self.budget, self.wanted = max(self.budget, self.spent) + 60 * minutes, None

    def check_labels(self, fingerprint: str) -> None:
        if self.fingerprint not in (None, fingerprint):
            raise TrainingError("the dataset has changed since this search began; start a new one")
        self.fingerprint = fingerprint

    @property
    def best(self) -> Trial | None:
        sound = [trial for trial in self.trials if trial.ap is not None]
        return max(sound, key=lambda trial: trial.ap or 0.0, default=None)

    def save(self, folder: Path) -> None:
        write_whole(folder / STUDY_FILE, json.dumps(msgspec.to_builtins(self), indent=1))
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["trial", "ap", *(self.trials[0].values if self.trials else ())])
        for number, trial in enumerate(self.trials, 1):
            figures = [trial.ap, *trial.values.values()]
            table.writerow([number, *("" if v is None else f"{v:.4g}" for v in figures)])
        write_whole(folder / "trials.csv", text.getvalue())
