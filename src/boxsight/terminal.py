"""What the commands show: messages and a progress bar."""

import sys
from typing import Any

from tqdm import tqdm

from boxsight.ranks import this_rank


def printable(text: str) -> str:
    """Text from users' files, with nothing left in it that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str) -> None:
    """A line of the result. Of the processes of one run, only the first tells it."""
    if this_rank().leads:
        print(printable(text))


def note(text: str) -> None:
    """A line on standard error, clear of any progress bar."""
    write = tqdm.write if sys.stderr.isatty() else print
    write(printable(text), file=sys.stderr)


def progress(total: int | None, unit: str) -> Any:
    """A bar that appears only if the job lasts. In a log file it adds a line now and then."""
    interval = 0.1 if sys.stderr.isatty() else 10
    hidden = not this_rank().leads
    return tqdm(
        total=total,
        unit=f" {unit}",
        leave=False,
        delay=interval,
        mininterval=interval,
        disable=hidden,
    )
