"""Names for output files, safe on every system and never shared by two inputs."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import count, takewhile
from pathlib import PurePath

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MAX_NAME_BYTES = 200  # of the usual 255, which leaves room for a number and a suffix


def fold(name: str) -> str:
    """Names that macOS or Windows would take for the same file fold to the same text."""
    return unicodedata.normalize("NFC", name).casefold()


def safe_name(text: str) -> str:
    """`text` as one part of a path.

    >>> safe_name("../x"), safe_name("traffic light")
    ('_._x', 'traffic light')
    """
    name = _UNSAFE.sub("_", text.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")) or "_"
    return f"_{name}" if _WINDOWS_DEVICES.fullmatch(name) else name


def output_stems(paths: Iterable[str]) -> dict[str, str]:
    """Each path's stem, with what tells it apart added where two would clash.

    >>> list(output_stems(["a/1.jpg", "b/1.jpg", "a/2.jpg", "a/2.png", "a/3.jpg"]).values())
    ['a_1', 'b_1', '2_jpg', '2_png', '3']
    """
    stems = {path: PurePath(path).stem for path in paths}
    groups = defaultdict(list)
    for path, stem in stems.items():
        groups[fold(stem)].append(path)
    taken = {key for key, group in groups.items() if len(group) == 1}
    for group in (group for group in groups.values() if len(group) > 1):
        for path, wanted in zip(group, _told_apart(group), strict=True):
            numbered = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
            stems[path] = next(stem for stem in numbered if fold(stem) not in taken)
            taken.add(fold(stems[path]))
    return stems


def _told_apart(group: list[str]) -> list[str]:
    paths = [PurePath(os.path.abspath(path)) for path in group]  # noqa: PTH100
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    with_suffix = len({path.parent for path in paths}) < len(paths)
    names = []
    for path in paths:
        parts = [*path.parent.parts[shared:], path.stem, *[path.suffix[1:]] * with_suffix]
        tail = os.fsencode("_".join(parts))[-_MAX_NAME_BYTES:]
        names.append(safe_name(tail.decode(errors="ignore")))
    return names
