"""The processes that share a job. Alone, a team of one."""

from collections.abc import Callable
from typing import TypeVar

from boxsight.ranks import Rank

T = TypeVar("T")


class Team:
    rank = Rank()

    def from_first(self, make: Callable[[], T]) -> T:
        """What `make` gives in the first process, or raises there. The others do not call it."""
        return make()

    def from_all(self, value: T) -> list[T]:
        """Every process's `value`, in their order."""
        return [value]
