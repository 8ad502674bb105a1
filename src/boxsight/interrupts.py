"""Stops a command on a signal, but never in the middle of writing a result."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

# Innermost last: for each block that must not be cut, whether a signal has come during it.
_blocks: list[bool] = []


def handle_stop_signals() -> None:
    """Make `docker stop`, a scheduler or a closed terminal act as Ctrl-C does."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # One that is ignored, as under nohup, stays so.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a stop signal until the block ends. For the main thread, which is where signals land."""
    _blocks.append(False)
    try:
        yield
    finally:
        if _blocks.pop():
            _interrupt()


def _interrupt(*_: object) -> None:
    if not _blocks:
        raise KeyboardInterrupt
    _blocks[-1] = True
