"""Finds what the paths in a YOLO dataset's files point to, even after it has moved."""

import glob
import os
from collections.abc import Iterator

from boxsight.data.tree import split_in

SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_SYNONYMS = {"val": ("valid", "validation"), "valid": ("val", "validation")}


def native(path: str) -> str:
    return os.path.expanduser(path.strip().strip('"').replace("\\", "/"))


def _spellings(entry: str) -> Iterator[str]:
    """A path as written, then without each leading folder: datasets move, and paths stay."""
    path = native(entry)
    yield path
    parts = [part for part in path.split("/") if part]
    for start in range(len(parts)):
        rest = parts[start:]
        # Without its split's name, it could be some other split's.
        if split_in("/".join(parts[-2:])) and not split_in("/".join(rest)):
            return
        yield "/".join(rest)
        for at, part in enumerate(rest):
            for other in _SYNONYMS.get(part.lower(), ()):
                yield "/".join([*rest[:at], other, *rest[at + 1 :]])


def resolve(entry: str, bases: list[str]) -> str | None:
    # The folder above the settings file is a last resort, since it may hold other datasets.
    for group in (bases[:-1], bases[-1:]):
        for spelling in _spellings(entry):
            for base in group:
                path = os.path.join(base, spelling)
                if os.path.exists(path) and (spelling == native(entry) or not _holds_splits(path)):
                    return os.path.normpath(path)
    return None


def _holds_splits(path: str) -> bool:
    return any(os.path.isdir(os.path.join(path, name)) for name in SPLIT_KEYS)


def in_any_case(entry: str, bases: list[str]) -> str | None:
    """A path that was written on Windows or macOS, where letter case does not count."""
    pattern = "".join(
        f"[{c.lower()}{c.upper()}]" if c.isalpha() else glob.escape(c) for c in native(entry)
    )
    found = (
        os.path.join(base, name)
        for base in bases
        for name in glob.glob(pattern, root_dir=base or ".")
    )
    return next(map(os.path.normpath, found), None)
