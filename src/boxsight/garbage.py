"""Keeps Python's collector from searching, over and over, through objects that are all in use."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 200_000


@contextmanager
def collecting_rarely(after: int = _NEW_OBJECTS) -> Iterator[None]:
    """Imports and tracing make millions of objects, and little garbage."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], after))  # 0 means never
    try:
        yield
    finally:
        gc.set_threshold(*before)
