"""Small pieces of messages."""

import os
import shlex
import subprocess
from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    """A count with its noun.

    >>> plural(1, "box"), plural(2, "box"), plural(1200, "image")
    ('1 box', '2 boxes', '1,200 images')
    """
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def quoted(path: str | os.PathLike[str]) -> str:
    """A path as one word of a command that the user may paste."""
    text = os.fspath(path)
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)


def some_of(names: Sequence[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more


def sizes_as_text(sizes: Sequence[Sequence[float]]) -> str:
    """Widths and heights, as `--anchors` takes them."""
    return ",".join(f"{width:g}x{height:g}" for width, height in sizes)
