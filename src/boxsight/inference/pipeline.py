"""Runs jobs on worker threads, and gives their results in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# Jobs that one worker does in turn, each with its place among its batch's results.
Chunk = list[tuple[int, Callable[[], T]]]


def run_in_order(batches: Iterable[Iterable[Chunk[T]]], workers: int, ahead: int) -> Iterator[T]:
    """Yield every job's result, with at most `ahead` batches started beyond the one awaited.

    Closing the iterator drops the jobs that have not begun.
    """
    pool = ThreadPoolExecutor(workers, thread_name_prefix="boxsight")
    stop = threading.Event()
    pending: deque[deque[Future[T]]] = deque()
    try:
        for batch in batches:
            futures: dict[int, Future[T]] = {}
            for chunk in batch:
                work = deque((futures.setdefault(place, Future()), job) for place, job in chunk)
                pool.submit(_work, work, stop)
            pending.append(deque(futures.pop(place) for place in sorted(futures)))
            if len(pending) > ahead:
                yield from _drain(pending.popleft())
        while pending:
            yield from _drain(pending.popleft())
    finally:
        stop.set()
        pool.shutdown()


def _work(jobs: deque[tuple[Future[T], Callable[[], T]]], stop: threading.Event) -> None:
    while jobs and not stop.is_set():
        future, job = jobs.popleft()
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)


def _drain(futures: deque[Future[T]]) -> Iterator[T]:
    while futures:
        yield futures.popleft().result()
