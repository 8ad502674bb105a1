"""Declares a setting once, for both Python and the command line."""

from dataclasses import field
from typing import Any, TypeVar

from boxsight.errors import SettingsError

T = TypeVar("T")


def setting(default: T, help: str, *aliases: str, flag_type: Any = None) -> T:
    """A dataclass field that is also a flag.

    `flag_type` is what the flag is parsed as, where Python callers have more freedom.
    """
    return field(default=default, metadata={"help": help, "aliases": aliases, "type": flag_type})


def check_range(name: str, value: float | None, low: float, high: float) -> None:
    """Refuse a value outside `low..high`. None stands for a default, and passes."""
    if value is not None and not low <= value <= high:
        raise SettingsError(f"{name} must be from {low:,} to {high:,}, not {value}")
