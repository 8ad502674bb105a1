"""Picks the folder for a run: `exp`, then `exp2`, `exp3`."""

import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from boxsight.settings import setting


@dataclass(frozen=True)
class Destination:
    """Where a run's files go."""

    project: Path | None = setting(None, "The folder that holds runs. By default, runs/COMMAND.")
    name: str = setting("exp", "This run's folder, numbered if taken. By default, exp.")
    exist_ok: bool = setting(False, "Reuse the folder, replacing files of the same name.")

    def wanted(self, command: str) -> Path:
        return Path(os.path.expanduser(self.project or Path("runs", command)), self.name)  # noqa: PTH111

    def make(self, command: str) -> Path:
        """Create the wanted folder, or the first numbered one after it that is free."""
        wanted = self.wanted(command)
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            folder = wanted if number == 1 else Path(f"{wanted}{number}")
            try:
                folder.mkdir(
                    exist_ok=self.exist_ok
                )  # creating is the test, so two runs cannot both win
            except FileExistsError:
                continue
            return folder
        raise AssertionError("unreachable")
