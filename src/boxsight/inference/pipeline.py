"""Runs jobs on all cores, and gives their results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# A batch of jobs, each with its place in the batch's results, in the order that they should start.
Batch = Iterable[tuple[int, Callable[[], T]]]


def run_in_order(batches: Iterable[Batch[T]], workers: int, ahead: int) -> Iterator[T]:
    """Yield every job's result, with at most `ahead` batches started beyond the one awaited.

    Closing the iterator cancels the jobs that have not begun.
    """
    pool = ThreadPoolExecutor(workers, thread_name_prefix="boxsight")
    pending: deque[deque[Future[T]]] = deque()
    try:
        for batch in batches:
            futures = {place: pool.submit(job) for place, job in batch}
            pending.append(deque(futures.pop(place) for place in sorted(futures)))
            if len(pending) > ahead:
                yield from _drain(pending.popleft())
        while pending:
            yield from _drain(pending.popleft())
    finally:
        pool.shutdown(cancel_futures=True)


def _drain(futures: deque[Future[T]]) -> Iterator[T]:
    while futures:
        yield futures.popleft().result()
