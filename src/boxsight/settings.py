"""Declares a setting once, for both Python and the command line."""

from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, TypeVar, get_args

from boxsight.errors import SettingsError

T = TypeVar("T")


def setting(default: T, help: str, *aliases: str, flag_type: Any = None) -> T:
    """A dataclass field that is also a flag.

    `flag_type` is what the flag is parsed as, where Python callers have more freedom.
    """
    return field(default=default, metadata={"help": help, "aliases": aliases, "type": flag_type})


def bounded(default: float, low: float, high: float) -> float:
    """A dataclass field that `check_bounds` keeps within `low..high`."""
    return field(default=default, metadata={"bounds": (float(low), float(high))})


def check_bounds(settings: Any) -> None:
    for item in fields(settings):
        check_range(item.name, getattr(settings, item.name), *item.metadata["bounds"])


def same_setting(settings: Any, name: str) -> Any:
    """A field declared as in another dataclass."""
    original = next(item for item in fields(settings) if item.name == name)
    return field(default=original.default, metadata=original.metadata)


def from_keywords(settings: type[T], keywords: dict[str, Any]) -> T:
    """The dataclass `settings`, from a caller's keywords."""
    return share_out(keywords, settings)[0]


def share_out(keywords: dict[str, Any], *settings: Any) -> list[Any]:
    """Several dataclasses, each from those of a caller's keywords that are its own."""
    names = [[item.name for item in fields(kind)] for kind in settings]
    known = [name for own in names for name in own]
    if unknown := keywords.keys() - known:
        raise SettingsError(f"no option is named {min(unknown)}; there are {', '.join(known)}")
    return [
        kind(**{name: keywords[name] for name in own if name in keywords})
        for kind, own in zip(settings, names, strict=True)
    ]


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """Refuse a value outside `low..high`. None stands for a default, and passes."""
    kind = Integral if isinstance(low, int) else Real
    if value is not None and not (issubclass(type(value), kind) and low <= value <= high):
        whole = "a whole number " if kind is Integral else ""
        raise SettingsError(
            f"{name} must be {whole}from {low:,.10g} to {high:,.10g}, not {value!r}"
        )


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse a value that is not one of the `Literal` type `choices`. None passes."""
    if value is not None and value not in get_args(choices):
        listed = ", ".join(map(str, get_args(choices)))
        raise SettingsError(f"{name} must be one of {listed}, not {value!r}")
