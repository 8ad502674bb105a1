"""Watches cameras and addresses, all at once. Of a live one, only the newest frame ever waits."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing

from boxsight.errors import SourceError
from boxsight.media.addresses import SCHEMES, public_names
from boxsight.media.connections import Received, connect, film, is_live, photograph, receive
from boxsight.media.video import Frame, Playback, Timeline, av, describe_failure, frames_of

_MOST_FINITE = 8  # sources being opened, or read to their end, at once
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0  # in seconds, between tries
_LONGEST_LEAP = 10.0  # in seconds: a stream's clock that gains more on ours has been reset
_log = logging.getLogger("boxsight")


def watch(sources: Iterable[str], playback: Playback) -> Generator[Frame | SourceError, None, None]:
    """The sources' frames, taking turns. One that fails gives an error, and the others go on."""
    board = _Board(len(names := public_names(sources)))
    readers: list[threading.Thread] = []

    def start_readers() -> None:
        for source, name in names.items():
            if not board.admit(name):
                return
            reader = threading.Thread(
                target=_read, args=(source, name, playback, board), daemon=True
            )
            reader.start()
            readers[:] = [*filter(threading.Thread.is_alive, readers), reader]

    threading.Thread(target=start_readers, daemon=True).start()
    try:
        while (item := board.take()) is not None:
            if not isinstance(item, Frame | SourceError):
                raise item
            yield item
    finally:
        board.close()
        end = time.monotonic() + 1  # one that waits for a silent server ends when that times out
        for reader in [one for one in readers if one is not threading.current_thread()]:
            reader.join(max(end - time.monotonic(), 0))


class _Board:
    """A place for each source's next item. The one that has been filled longest is taken first."""

    def __init__(self, sources: int) -> None:
        self.closed = threading.Event()
        self._open_sources, self._finite = sources, set[str]()
        self._waiting: dict[str, Frame | Exception] = {}
        self._changed = threading.Condition()

    def admit(self, name: str) -> bool:
        """Wait until there is room for a source. One that proves to be live takes up none."""
        with self._changed:
            self._wait_for(lambda: len(self._finite) < _MOST_FINITE)
            self._finite.add(name)
        return not self.closed.is_set()

    def post(self, name: str, item: Frame | Exception) -> None:
        """A live frame replaces the one before. Anything else waits its turn, and to be taken."""
        live = isinstance(item, Frame) and item.live
        with self._changed:
            self._finite -= {name} if live else set()
            self._wait_for(lambda: live or name not in self._waiting)
            self._waiting[name] = item
            self._changed.notify_all()
            self._wait_for(lambda: live or name not in self._waiting)

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        self._changed.wait_for(lambda: condition() or self.closed.is_set())

    def take(self) -> Frame | Exception | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._open_sources)
            self._changed.notify_all()
            return self._waiting.pop(next(iter(self._waiting))) if self._waiting else None

    def leave(self, name: str) -> None:
        with self._changed:
            self._finite.discard(name)
            self._open_sources -= 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.closed.set()
            self._changed.notify_all()


def _read(source: str, name: str, playback: Playback, board: _Board) -> None:
    try:
        with closing(_frames(source, name, playback, board.closed)) as frames:
            for frame in frames:
                board.post(name, frame)
                if board.closed.is_set():
                    break
    except (av().FFmpegError, ValueError) as error:
        board.post(name, SourceError(f"{name}: {describe_failure(error)}"))
    except Exception as error:
        board.post(name, error)
    finally:
        board.leave(name)


def _frames(
    source: str, name: str, playback: Playback, stop: threading.Event
) -> Generator[Frame, None, None]:
    if source.isdecimal():
        yield from _live(source, name, film(int(source)), playback, stop)
    elif source.partition("://")[0].lower() not in SCHEMES:
        raise ValueError(f"an address must start with one of {', '.join(SCHEMES)}")
    elif photo := photograph(container := connect(source)):
        yield Frame(name, None, None, photo.pixels, damage=photo.damage)
    elif is_live(container):
        yield from _live(source, name, receive(container), playback, stop)
    else:
        with container:
            yield from frames_of(container, name, playback, None)


def _live(
    source: str, name: str, pictures: Iterator[Received], playback: Playback, stop: threading.Event
) -> Iterator[Frame]:
    """Frames from `pictures`, and then from each new connection. Numbers and times run on."""
    timeline, number, started = Timeline(), 0, 0.0
    lost_at, pause = None, _FIRST_PAUSE
    while True:
        cause = None
        try:
            for content, stamp in pictures:
                now, number = time.monotonic(), number + 1
                started = now if number == 1 else started
                if lost_at is not None:
                    _log.warning("%s is back, after %.1f s", name, now - lost_at)
                    lost_at, pause, timeline.shift = None, _FIRST_PAUSE, None
                arrival = max(now - started, timeline.latest + 0.001)
                moment = timeline.place(stamp, arrival, _LONGEST_LEAP)
                if playback.takes(number):
                    yield Frame(name, number, moment, content, live=True)
        except _Ended:
            return
        except (av().FFmpegError, ValueError) as error:
            cause = describe_failure(error)
        if not number or (cause and not playback.reconnect):
            raise ValueError(cause or "it gave no frames")
        if not playback.reconnect:
            return
        if lost_at is None:
            lost_at = time.monotonic()
            _log.warning("warning: %s broke off; reconnecting", name)
        elif time.monotonic() - lost_at > playback.reconnect:
            why = f" ({cause})" if cause else ""
            raise ValueError(f"it did not come back within {playback.reconnect:g} s{why}")
        if stop.wait(min(pause, playback.reconnect)):
            return
        pictures, pause = _again(source), min(2 * pause, _LONGEST_PAUSE)


def _again(source: str) -> Iterator[Received]:
    if source.isdecimal():
        yield from film(int(source))
    elif is_live(container := connect(source)):
        yield from receive(container)
    else:
        container.close()
        raise _Ended


class _Ended(Exception):
    """A broadcast is over, and its address now gives the recording."""
