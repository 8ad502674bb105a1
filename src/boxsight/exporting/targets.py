"""Where an export's files go. Nothing is put there until they have passed their checks."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from boxsight.errors import SettingsError
from boxsight.exporting.options import ExportOptions
from boxsight.files import atomic_write
from boxsight.inference.compiler import graph_files
from boxsight.interrupts import uninterrupted
from boxsight.naming import safe_name
from boxsight.runs.folder import Destination

_SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}


@dataclass(frozen=True)
class Targets:
    names: list[str]
    folder: Path | None  # None for a run's folder, which is yet to be made
    destination: Destination

    def keep(self, staged: Sequence[Path]) -> list[Path]:
        folder = self.folder or self.destination.make("export")
        with uninterrupted(), ExitStack() as files:  # none is put in place until all are written
            for part in (part for path in staged for part in graph_files(path)):
                shutil.copyfile(part, files.enter_context(atomic_write(folder / part.name)))
        return [folder / path.name for path in staged]


def choose_targets(
    source: Path,
    name: str,
    output: str | os.PathLike[str] | None,
    options: ExportOptions,
    destination: Destination,
) -> Targets:
    """Refuses at once what could not be written, or would replace the source."""
    suffixes = [_SUFFIXES[format] for format in options.formats]
    if output is None:
        marks = [mark for mark in ("output0", "nms", "half", "int8") if getattr(options, mark)]
        stem, folder = "-".join([safe_name(Path(name).stem), *marks]), destination.wanted("export")
        names = [stem + suffix for suffix in suffixes or [".onnx"]]
    else:
        path = Path(os.path.expanduser(output))  # noqa: PTH111
        if destination != Destination():
            raise SettingsError("give --output, or --project and --name, not both")
        if path.suffix not in (allowed := suffixes or _SUFFIXES.values()):
            raise SettingsError(f"{path}: it must end in {' or '.join(allowed)}")
        folder, names = path.parent, [path.stem + suffix for suffix in suffixes or [path.suffix]]
    if output is not None or destination.exist_ok:
        for target in (folder / name for name in names):
            _refuse_loss(target, source)
    nearest = next(p for p in (folder.absolute(), *folder.absolute().parents) if p.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise SettingsError(f"{folder} is not a folder that can be written to")
    return Targets(names, None if output is None else folder, destination)


def _refuse_loss(target: Path, source: Path) -> None:
    if target.is_dir():
        raise SettingsError(f"{target} is a folder")
    if target.exists() and target.samefile(source):
        raise SettingsError(f"{target} is the model itself; give another --output")
    for weights in graph_files(target)[1:]:
        if weights.exists() and not target.exists():
            raise SettingsError(f"{target} would replace {weights}, which is not an export's")
