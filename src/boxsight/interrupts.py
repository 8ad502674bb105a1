"""Stops a command on a signal, but never in the middle of writing a result."""

import signal
import threading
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
def handling_ctrl_c() -> Iterator[None]:
    """Let `uninterrupted` work within a caller's program, unless that has its own handler."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGINT) != signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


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
