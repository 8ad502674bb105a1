"""Turns files, folders, globs and lists into the paths of images and videos, and addresses."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from boxsight.errors import SourceError, reason
from boxsight.media.addresses import hide_secrets, is_remote
from boxsight.media.images import IMAGE_SUFFIXES
from boxsight.media.video import VIDEO_SUFFIXES
from boxsight.wording import some_of

SAMPLES = Path(__file__).with_name("samples")
RESULTS_FILE = "detections.jsonl"

# Photographs that cannot be decoded are still listed, so that each is reported and none is lost.
_SUFFIXES = IMAGE_SUFFIXES | {".dng", ".heic", ".heif", ".pfm", *VIDEO_SUFFIXES}
_LIST_SUFFIXES = (".txt", ".streams")
_log = logging.getLogger("boxsight")


@dataclass
class Listing:
    """The files, cameras and addresses that some sources name, and what stood in the way."""

    items: list[str] = field(default_factory=list, repr=False)  # an address may hold a password
    errors: list[SourceError] = field(default_factory=list)
    earlier_runs: list[str] = field(default_factory=list)  # folders of results, passed over


def list_sources(sources: Iterable[str | os.PathLike[str]]) -> Listing:
    """Expand each source, in order. A bad one is noted, and the others are kept."""
    listing = Listing()
    for source in (os.fspath(source) for source in sources):
        before = len(listing.items), len(listing.errors)
        try:
            _add(source, listing)
        except (OSError, UnicodeError) as error:
            listing.errors.append(SourceError(f"{source}: {reason(error)}"))
        if (len(listing.items), len(listing.errors)) == before:
            listing.errors.append(SourceError(f"{source}: no images or videos found"))
    if runs := listing.earlier_runs:
        passed = some_of([repr(run) for run in runs], 1)
        _log.warning("Passed over earlier results (they hold %s): %s", RESULTS_FILE, passed)
    return listing


def _add(source: str, listing: Listing) -> None:
    if is_remote(source):
        listing.items.append(source)
        return
    path = Path(source if os.path.lexists(source) else os.path.expanduser(source))  # noqa: PTH111
    if path.is_file() and path.suffix.lower() in _LIST_SUFFIXES:
        _add_list(path, listing)
    elif source and path.exists():  # an existing path is literal, whatever brackets it holds
        _add_path(path, listing)
    elif matches := _glob(path):
        # With `**`, a folder's files are matched in their own right.
        found = matches if "**" in source else _expand_folders(matches, listing)
        _add_found((match for match in found if not _in_results(match, source)), listing)
    else:
        problem = "nothing matches" if glob.has_magic(source) else "no such file or folder"
        listing.errors.append(SourceError(f"{hide_secrets(source)}: {problem}"))


def _add_path(path: Path, listing: Listing) -> None:
    if path.is_dir():
        _add_found(_walk(path, listing), listing)
    else:
        listing.items.append(str(path))


def _add_found(paths: Iterable[Path], listing: Listing) -> None:
    """Add what a search turned up. Files of other kinds, such as labels, are passed over."""
    for path in paths:
        if path.suffix.lower() in _SUFFIXES and not path.is_dir():
            _add_path(path, listing)


def _add_list(path: Path, listing: Listing) -> None:
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        entry = line.strip().strip('"')  # Windows' "Copy as path" adds the quotes
        # Beside the list, as in datasets; else from the working folder, as YOLOv5's detect has it.
        places = [
            base / spelling
            for spelling in (entry, entry.replace("\\", "/"))
            for base in (path.parent, Path())
        ]
        found = next(filter(os.path.exists, places), None)
        if not entry or (entry.startswith("#") and not found):
            continue
        # A number in a .txt is more likely an image's id, and must not turn a camera on.
        if not found and is_remote(entry) and ("://" in entry or path.suffix.lower() != ".txt"):
            listing.items.append(entry)
        elif not found and (is_remote(entry) or hide_secrets(entry) != entry):
            listing.errors.append(SourceError(f"{hide_secrets(entry)}: no such file or folder"))
        else:
            _add_path(found or places[0], listing)


def _glob(pattern: Path) -> list[Path]:
    base = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    rest = str(pattern.relative_to(base))
    if not glob.has_magic(rest):
        return []
    # Unlike Path.glob, this leaves out hidden files.
    return sorted(base / name for name in glob.glob(rest, root_dir=base, recursive=True))  # noqa: PTH207


def _expand_folders(paths: list[Path], listing: Listing) -> Iterator[Path]:
    for path in paths:
        yield from _walk(path, listing) if path.is_dir() else [path]


def _in_results(path: Path, pattern: str) -> bool:
    """Whether a `**` has wandered into the results of an earlier run."""
    if "**" not in pattern:
        return False
    named = Path(os.path.expanduser(pattern.partition("**")[0]))  # noqa: PTH111
    inside = (parent for parent in path.parents if len(parent.parts) > len(named.parts))
    return any((parent / RESULTS_FILE).exists() for parent in inside)


def _walk(top: Path, listing: Listing) -> Iterator[Path]:
    """The files in and below a folder, less hidden ones and the results of earlier runs."""

    def note(error: OSError) -> None:
        listing.errors.append(SourceError(f"{error.filename}: {reason(error)}"))

    seen = set()
    for parent, folders, names in os.walk(top, onerror=note, followlinks=True):
        results = RESULTS_FILE in names and parent != str(top)
        if results or (real := os.path.realpath(parent)) in seen:  # links can loop
            listing.earlier_runs += [parent] * results
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))
