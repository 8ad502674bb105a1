"""Where boxsight keeps its own files, and how it writes them."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

_PARTIAL = ".partial-"

Location = str | os.PathLike[str]


def cache_folder(kind: str) -> Path:
    """The folder for one kind of file that can be fetched or made again."""
    return Path(os.environ.get("BOXSIGHT_CACHE") or platformdirs.user_cache_dir("boxsight"), kind)


def write_whole(path: Path, content: str | bytes | memoryview) -> None:
    """Write a file that appears whole or not at all."""
    with atomic_write(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_partial_files(folder: Path) -> None:
    """Clear away what `atomic_write` was writing when its process was killed."""
    for leftover in folder.glob(f"{_PARTIAL}*"):
        shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so no one sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=_PARTIAL) as folder:
        scratch = Path(folder, path.name)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
