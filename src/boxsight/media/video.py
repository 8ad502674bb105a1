"""Reads a video's frames, upright and with square pixels, each with its number and time."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from boxsight.errors import ImageError, SourceError, reason
from boxsight.media.images import MAX_PIXELS, Pixels, upright
from boxsight.settings import check_range, setting

VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
)

# Only these: a playlist that is named as a video would lead FFmpeg to other files.
_CONTAINERS = "asf,avi,flv,h264,hevc,m4v,matroska,mov,mpeg,mpegts,mpegvideo,ogg"
_STATE_THEIR_LENGTH = ("mov", "matroska", "avi")
# Of colour. FFmpeg refuses the others, which some files claim.
_KNOWN_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_USUAL_RATE = 25
_MOST_STRETCH = 4  # of a pixel: a file that claims more is not believed
_thread = threading.local()


@dataclass(frozen=True)
class Playback:
    """How videos and live sources are read."""

    vid_stride: int = setting(1, "Take every Nth frame.")
    reconnect: float = setting(
        60.0, "The seconds to keep trying for, when a live source breaks off. By default, 60."
    )

    def __post_init__(self) -> None:
        check_range("vid-stride", self.vid_stride, 1, 1_000_000)
        check_range("reconnect", self.reconnect, 0.0, float("inf"))

    def takes(self, number: int) -> bool:
        return (number - 1) % self.vid_stride == 0


class Picture(NamedTuple):
    """A frame as the decoder gave it. Making it RGB is left to whichever thread uses it."""

    decoded: Any
    orientation: int  # as EXIF numbers them
    stretch: float  # a pixel's width over its height
    stamp: float | None  # in seconds, by the stream's own clock

    def pixels(self) -> Pixels:
        if not hasattr(_thread, "converter"):  # setting one up takes longer than using it
            _thread.converter = av().video.reformatter.VideoReformatter()
        width = max(round(self.decoded.width * self.stretch), 1)
        matrix = None if self.decoded.colorspace in _KNOWN_MATRICES else "ITU601"
        try:
            rgb = _thread.converter.reformat(self.decoded, width, None, "rgb24", matrix, threads=1)
        except av().FFmpegError as error:
            raise ValueError(
                f"its pixel format, {self.decoded.format.name}, cannot be read"
            ) from error
        return upright(np.ascontiguousarray(rgb.to_ndarray()), self.orientation)


@dataclass(eq=False)
class Frame:
    """One frame of a video or a live source, or a photograph from an address."""

    source: str
    number: int | None  # from 1
    time: float | None  # in seconds from the first frame
    content: Picture | Pixels | None
    live: bool = False
    damage: str | None = None
    file: str | None = None  # where it can be read again
    stamp: float | None = None

    def pixels(self) -> Pixels:
        if (content := self.content) is None:
            return _read_again(self)
        if isinstance(content, Picture):
            try:
                self.content = content = content.pixels()
            except ValueError as error:
                raise ImageError(f"{self.source}, frame {self.number}: {error}") from None
        return content

    def release(self) -> None:
        """Let go of the pixels, if they can be had again."""
        if self.file:
            self.content = None


class Timeline:
    """Turns a stream's stamps into times that only rise, through gaps and restarts of its clock."""

    def __init__(self) -> None:
        self.latest = -1.0
        self.shift: float | None = None

    def place(self, stamp: float | None, expected: float, most_ahead: float = np.inf) -> float:
        time = None if stamp is None or self.shift is None else stamp + self.shift
        if time is None or not self.latest < time < expected + most_ahead:
            time = expected
            self.shift = None if stamp is None else time - stamp
        self.latest = time
        return time


class Decoder:
    """Decodes the main video stream of an open container."""

    def __init__(self, container: Any, delayed: bool) -> None:
        """With `delayed`, several frames are decoded at once, so each comes out a little later."""
        self.stream = container.streams.best("video")
        if self.stream is None or self.stream.cctx is None:
            raise ValueError("it has no video in a known format")
        self.stream.cctx.options = {"max_pixels": str(MAX_PIXELS)}
        self.stream.cctx.thread_type = "AUTO" if delayed else "SLICE"
        self.damage: str | None = None  # the complaint about the latest packet that was passed over
        self._orientation = 0
        self._stamped_in_turn = container.format.name == "avi"  # it stores no times to show them at
        stretch = float(self.stream.sample_aspect_ratio or 1)
        self._stretch = stretch if 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH else 1.0

    def decode(self, packet: Any) -> Iterator[Picture]:
        try:
            # An empty packet at the end flushes the decoder. Before that, it repeats a frame.
            frames = packet.decode() if packet.size or packet.pts is None else []
        except av().FFmpegError:
            self.damage, frames = "a frame cannot be decoded", []
        for frame in frames:
            self._orientation = self._orientation or _orientation(frame)
            if frame.is_corrupt:
                self.damage = "a frame has errors"
            ticks = frame.dts if self._stamped_in_turn else frame.best_effort_timestamp
            stamp = None if ticks is None or not frame.time_base else float(ticks * frame.time_base)
            yield Picture(frame, self._orientation, self._stretch, stamp)


def av() -> Any:
    """PyAV, which a job with no video need not import."""
    import av

    return av


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and str(source).lower().endswith(VIDEO_SUFFIXES)


def read_video(path: str | os.PathLike[str], playback: Playback) -> Iterator[Frame | SourceError]:
    """A file's frames. If it cannot be read to its end, the last item says why."""
    file = os.path.abspath(path)  # noqa: PTH100
    try:
        with _open(file) as container:
            yield from frames_of(container, os.fspath(path), playback, file)
    except (av().FFmpegError, ValueError) as error:
        yield SourceError(f"{path}: {describe_failure(error)}")


def count_frames(path: str, playback: Playback) -> int:
    """About how many frames a file will give, by its header; 0 if that does not say."""
    with suppress(av().FFmpegError, ValueError), _open(path) as container:
        stream = Decoder(container, delayed=False).stream
        seconds = (container.duration or 0) / av().time_base
        frames = stream.frames or round(seconds * (stream.average_rate or 0))
        return -(-frames // playback.vid_stride)
    return 0


def frames_of(container: Any, name: str, playback: Playback, file: str | None) -> Iterator[Frame]:
    """Every frame of a video that has an end."""
    decoder, timeline, numbers = Decoder(container, delayed=True), Timeline(), count(1)
    interval = 1 / float(decoder.stream.guessed_rate or _USUAL_RATE)
    number, reached = 0, 0.0
    for packet in container.demux():  # all streams, since the sound may outlast the pictures
        if packet.pts is not None:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        for picture in decoder.decode(packet) if packet.stream is decoder.stream else ():
            number, stamp = next(numbers), picture.stamp
            time = timeline.place(stamp, timeline.latest + interval if number > 1 else 0.0)
            if playback.takes(number):
                damage, decoder.damage = decoder.damage, None
                yield Frame(name, number, time, picture, damage=damage, file=file, stamp=stamp)
    length = (container.duration or 0) / av().time_base
    if container.format.name == "avi":  # FFmpeg would shorten its length to fit the file
        length = float(decoder.stream.frames * decoder.stream.time_base)
    if container.format.name.startswith(_STATE_THEIR_LENGTH) and reached + interval + 1 < length:
        raise ValueError(f"it is cut short, at {reached:.1f} s of {length:.1f}")
    if not number:
        raise ValueError("none of its frames can be decoded")


def describe_failure(error: Exception) -> str:
    """FFmpeg's whole message would quote the address, password and all."""
    if isinstance(error, av().InvalidDataError | av().ArgumentError):
        return "not a video in a known format, or damaged"
    if isinstance(error, av().ExitError):
        return "it does not answer"
    return getattr(error, "strerror", None) or reason(error)


@contextmanager
def _open(path: str) -> Iterator[Any]:
    allowed = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    # The prefix keeps a colon in the name from being taken for the end of a protocol's.
    with av().open(f"file:{path}", container_options=allowed) as opened:
        yield opened


def _read_again(frame: Frame) -> Pixels:
    assert frame.file
    with suppress(av().FFmpegError, ValueError), _open(frame.file) as container:
        # A stamp names one frame only while the clock has not been restarted.
        if frame.stamp is not None and container.format.name.startswith(_STATE_THEIR_LENGTH):
            container.seek(round(frame.stamp * av().time_base))
            for other in frames_of(container, frame.source, Playback(), None):
                if other.stamp == frame.stamp:
                    return other.pixels()
                if other.stamp is None or other.stamp > frame.stamp:
                    break
    for item in read_video(frame.file, Playback()):
        if isinstance(item, Frame) and item.number == frame.number:
            return item.pixels()
    raise SourceError(f"{frame.source}: frame {frame.number} cannot be read again")


def _orientation(frame: Any) -> int:
    """From the matrix by which a player turns or mirrors it, which PyAV does not apply."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    if abs(b) > abs(a):
        return {(True, True): 5, (True, False): 6, (False, False): 7}.get((b > 0, c > 0), 8)
    return {(True, True): 1, (False, True): 2, (False, False): 3}.get((a > 0, d > 0), 4)
