"""Small pieces of messages."""

from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    """A count with its noun.

    >>> plural(1, "box"), plural(2, "box"), plural(1200, "image")
    ('1 box', '2 boxes', '1,200 images')
    """
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def some_of(names: Sequence[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more
