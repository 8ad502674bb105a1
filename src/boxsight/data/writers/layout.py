"""What the writers share: copying the images, and writing numbers."""

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from boxsight.naming import fold


def copy_images(paths: Sequence[str], folder: Path) -> list[PurePosixPath]:
    """Copy images under their own names, and give their paths within `folder`.

    Where a stem comes again, the second goes in a folder `2`, the third in `3`.
    """
    seen, names = Counter[str](), []
    folder.mkdir(parents=True, exist_ok=True)
    for source in map(Path, paths):
        seen[fold(source.stem)] += 1
        repeat = seen[fold(source.stem)]
        name = PurePosixPath(str(repeat) if repeat > 1 else "", source.name)
        if repeat > 1:
            (folder / name.parent).mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # reading the dataset has named the missing ones
            shutil.copyfile(source, folder / name)
        names.append(name)
    return names


def write_file(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
    )


def decimal(value: float, places: int) -> str:
    """A number with no exponent and no needless zeros."""
    return f"{value:.{places}f}".rstrip("0").rstrip(".")
