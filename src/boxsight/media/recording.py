"""Writes frames as H.264 in an MP4 file, which browsers play."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from boxsight.errors import ImageError, reason
from boxsight.media.images import ImageLike, read_image
from boxsight.media.video import av

_TICKS = 90_000  # a second: the usual frame rates all divide it, or nearly
_LONE_FRAME = _TICKS // 25
_LONGEST_GAP = 3600  # seconds; in MP4, a frame cannot last many times that
# In fragments of a second until it is closed, so even a killed process leaves a file that plays.
_CONTAINER = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
_ENCODER = {"preset": "ultrafast", "crf": "23", "bf": "0", "g": "120"}
_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for what OpenCV converts to


class VideoWriter:
    """Each frame is shown from its own time until the next one's, so gaps play at true speed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._container: Any = None
        self._stream: Any = None
        self._held: Any = None  # a packet, until the next one tells how long it lasts
        self._start, self._tick, self._duration = 0.0, -1, _LONE_FRAME

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, image: ImageLike, time: float) -> None:
        """Add an RGB image at `time` seconds. It is scaled to the first one's size if need be."""
        pixels: Any = read_image(image)
        below, beside = pixels.shape[0] % 2, pixels.shape[1] % 2
        if below or beside:  # colour is kept for squares of four pixels
            pixels = cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_REPLICATE)
        with self._naming_the_file():
            if self._container is None:
                self._open(pixels.shape[1], pixels.shape[0], time)
            size = self._stream.cctx.width, self._stream.cctx.height
            if pixels.shape[1::-1] != size:
                pixels = cv2.resize(pixels, size)
            planes = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420))
            frame = av().VideoFrame.from_numpy_buffer(planes, "yuv420p")
            self._start = max(self._start, time - self._tick / _TICKS - _LONGEST_GAP)
            frame.pts = self._tick = max(round((time - self._start) * _TICKS), self._tick + 1)
            frame.time_base = Fraction(1, _TICKS)
            for packet in self._stream.encode(frame):
                self._hold(packet)

    def close(self) -> None:
        if self._container is not None:
            try:
                with self._naming_the_file(), self._container:
                    for packet in [*self._stream.encode(), None]:
                        self._hold(packet)
            finally:
                self._container = self._stream = None  # the encoder holds many frames' memory

    def _open(self, width: int, height: int, time: float) -> None:
        if self._tick >= 0:
            raise ImageError(f"{self.path}: it has been closed")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.unlink(missing_ok=True)  # a link is replaced, and a reader keeps the old file
        self._container = av().open(f"file:{self.path}", "w", "mp4", container_options=_CONTAINER)
        self._stream, self._start = self._container.add_stream("libx264", options=_ENCODER), time
        codec = self._stream.cctx
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE
        codec.time_base = self._stream.time_base = Fraction(1, _TICKS)
        codec.thread_type = "FRAME"

    def _hold(self, packet: Any) -> None:
        earlier, self._held = self._held, packet
        if earlier is not None:
            self._duration = self._duration if packet is None else packet.pts - earlier.pts
            earlier.duration = self._duration
            self._container.mux(earlier)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except av().FFmpegError as error:
            raise OSError(error.errno, error.strerror or reason(error), str(self.path)) from error
