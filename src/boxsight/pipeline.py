"""Runs jobs on worker threads, and gives their results in order."""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")

# Jobs that one worker does in turn, each with its place among its batch's results.
Chunk = Sequence[tuple[int, Callable[[], T]]]
_Work = deque[tuple[Future[T], Callable[[], T]]]
_worker = threading.local()


def run_in_order(
    batches: Iterable[Iterable[Chunk[T]]], workers: int, ahead: int
) -> Generator[T, None, None]:
    """Yield every job's result, with at most `ahead` batches started beyond the one awaited.

    Closing the iterator drops the jobs that have not begun.
    """
    queue: SimpleQueue[_Work[T] | None] = SimpleQueue()
    stop = threading.Event()
    stops = [stop, *getattr(_worker, "stops", ())]  # a job's own jobs are dropped along with it
    threads = [
        threading.Thread(target=_work, args=(queue, stops), daemon=True) for _ in range(workers)
    ]

    def shut_down() -> None:
        stop.set()
        for _ in threads:
            queue.put(None)
        for thread in threads:
            if thread is not threading.current_thread():  # a worker may collect a dropped stream
                thread.join()

    for thread in threads:
        thread.start()
    # An executor would finish every queued job before it let a program with an open stream exit.
    atexit.register(shut_down)
    pending: deque[deque[Future[T]]] = deque()
    errors: list[Exception] = []
    try:
        for batch in _until_error(batches, errors):
            futures: dict[int, Future[T]] = {}
            for chunk in batch:
                queue.put(deque((futures.setdefault(place, Future()), job) for place, job in chunk))
            pending.append(deque(futures.pop(place) for place in sorted(futures)))
            if len(pending) > ahead:
                yield from _drain(pending.popleft())
        while pending:
            yield from _drain(pending.popleft())
        if errors:
            raise errors[0]
    finally:
        shut_down()
        atexit.unregister(shut_down)


def _until_error(items: Iterable[T], errors: list[Exception]) -> Iterator[T]:
    """So that a source that fails, such as a camera, still gets results for what it gave."""
    try:
        yield from items
    except Exception as error:
        errors.append(error)


def _work(queue: "SimpleQueue[_Work[T] | None]", stops: list[threading.Event]) -> None:
    _worker.stops = stops
    while (jobs := queue.get()) is not None:
        while jobs:
            future, job = jobs.popleft()
            if any(stop.is_set() for stop in stops):
                future.cancel()  # another worker may be waiting for it
                continue
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


def _drain(futures: deque[Future[T]]) -> Iterator[T]:
    while futures:
        yield futures.popleft().result()
