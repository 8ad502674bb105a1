"""Turns a dataclass of settings into flags."""

from collections.abc import Sequence
from dataclasses import field, fields, make_dataclass
from typing import Annotated, Any, get_args, get_origin

from cyclopts import Group, Parameter

INPUT = Group("Input", sort_key=0)
LATEST = ":latest"  # the value of a `--resume` that was given none


def as_flags(settings: Any, title: str, order: int, hidden: Sequence[str] = ()) -> Any:
    """An annotation that spreads the fields of `settings` out as one group of flags."""
    group = Group(title, sort_key=order)
    declared = []
    for item in fields(settings):
        given = item.metadata["type"]
        flag = Parameter(
            alias=item.metadata["aliases"],
            help=item.metadata["help"],
            group=group,
            show=False if item.name in hidden else None,
            consume_multiple=any(get_origin(one) is list for one in get_args(given)) or None,
        )
        kind: Any = Annotated[given or item.type, flag]
        declared.append((item.name, kind, field(default=item.default)))
    parsed = make_dataclass(settings.__name__, declared, bases=(settings,), frozen=True)
    parsed.__module__ = __name__  # else `types`, and cyclopts does not look inside built-ins
    return Annotated[parsed | None, Parameter(name="*")]
