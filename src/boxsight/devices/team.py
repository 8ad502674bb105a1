"""The processes that torchrun started, and their messages to each other."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from boxsight.errors import BoxsightError, TeamError
from boxsight.ranks import Rank, this_rank
from boxsight.team import Team

T = TypeVar("T")

# Some wait while the first scores, or ends a longer share. One that dies is noticed at once.
_PATIENCE = timedelta(days=30)


class _Launched(Team):
    def __init__(self, rank: Rank, group: Any) -> None:
        self.rank, self._group = rank, group

    def from_first(self, make: Callable[[], T]) -> T:
        from torch import distributed

        box: list[Any] = [None]
        if self.rank.leads:
            try:
                box = [make()]
            except (BoxsightError, OSError) as error:
                box = [error]
        with noticing_losses():
            distributed.broadcast_object_list(box, 0, self._group)
        if isinstance(box[0], Exception):
            raise box[0]
        return box[0]

    def from_all(self, value: T) -> list[T]:
        from torch import distributed

        values: list[Any] = [None] * self.rank.count
        with noticing_losses():
            distributed.all_gather_object(values, value, self._group)
        return values


@cache
def join_team() -> Team:
    """Waits for all to come. Messages go by gloo, whatever carries the gradients."""
    if (rank := this_rank()).count == 1:
        return Team()
    from torch import distributed

    with noticing_losses():
        if not distributed.is_initialized():
            distributed.init_process_group("gloo")
        return _Launched(rank, distributed.new_group(timeout=_PATIENCE, backend="gloo"))


@contextmanager
def noticing_losses() -> Iterator[None]:
    """Turns a broken connection into our own error."""
    from torch.distributed import DistError

    try:
        yield
    except RuntimeError as error:
        if isinstance(error, DistError) or "gloo" in str(error):  # gloo has no class for it
            raise TeamError("another process of this run has stopped") from error
        raise
