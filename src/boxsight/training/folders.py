"""A run's folder: where its weights are, finding it again, and having it to oneself."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from boxsight.errors import TrainingError
from boxsight.runs.folder import Destination

LAST = Path("weights", "last.safetensors")


@dataclass(frozen=True)
class WeightFiles:
    folder: Path

    @property
    def last(self) -> Path:
        return self.folder / LAST

    @property
    def best(self) -> Path:
        return self.last.with_stem("best")

    @property
    def onnx(self) -> Path:
        return self.best.with_suffix(".onnx")


def find_run(
    resume: bool | str | os.PathLike[str], destination: Destination, command: str, file: Path
) -> tuple[Path, Path | None]:
    """The `file` of the run that `resume` names, or else of the latest; and that run's folder.

    A file that has been taken out of its folder has none: what lies beside it is not the run's.
    """
    if isinstance(resume, bool):
        wanted = destination.wanted(command)
        names = ".*" if destination.name == Destination.name else rf"{re.escape(wanted.name)}\d*"
        found = [f for f in wanted.parent.glob("*") if re.fullmatch(names, f.name)]
        found = [folder for folder in found if (folder / file).is_file()]
        if not found:
            raise TrainingError(f"there is no run to resume in {wanted.parent}")
        latest = max(found, key=lambda folder: (folder / file).stat().st_mtime)
        return latest / file, latest
    given = Path(os.path.expanduser(resume))  # noqa: PTH111
    path = next((p for p in (given / file, given / file.name, given) if p.is_file()), None)
    if path is None:
        raise TrainingError(f"{given} is not a run: there is no {file} in it")
    depth = len(file.parts)
    whole = path if len(path.parts) > depth else path.absolute()
    folder = whole.parents[depth - 1] if whole.parts[-depth:] == file.parts else None
    if folder and destination != Destination():
        raise TrainingError(f"this run carries on in {folder}, so it takes no project or name")
    return path, folder


@contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when its process ends, however that comes about."""
    from filelock import FileLock, Timeout

    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise TrainingError(f"{folder} is in use by a run that is still going") from None
    with held:
        yield
