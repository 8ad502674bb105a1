"""Picks the folder for a run: `exp`, then `exp2`, `exp3`."""

import os
from itertools import count
from pathlib import Path


def run_path(project: Path, name: str) -> Path:
    """The folder that `--project` and `--name` ask for."""
    return Path(os.path.expanduser(project), name)  # noqa: PTH111


def make_run_folder(wanted: Path, exist_ok: bool) -> Path:
    """Create `wanted`, or the first numbered folder after it that is free."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        folder = wanted if number == 1 else Path(f"{wanted}{number}")
        try:
            folder.mkdir(exist_ok=exist_ok)  # creating is the test, so two runs cannot both win
        except FileExistsError:
            continue
        return folder
    raise AssertionError("unreachable")
