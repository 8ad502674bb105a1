"""One connection to a camera or an address, and what comes over it until it breaks."""

import errno
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import cv2

from boxsight.errors import ImageError
from boxsight.media.images import Decoded, Pixels, decode_bytes
from boxsight.media.video import Decoder, Picture, av

Received = tuple[Picture | Pixels, float | None]  # with its stamp, if it has a true one

_TIMEOUT, _LONGEST_BLANK = 10.0, 30.0  # seconds with no data, and with no picture
_MAX_PHOTO_BYTES = 2**28
_PROTOCOLS = "http,https,httpproxy,tcp,tls,udp,rtp,rtmp,rtmps,crypto"  # so never a local file
_UNSTAMPED = ("mpjpeg", "mjpeg", "h264", "hevc")  # FFmpeg makes up 25 a second
_SEGMENTED = ("hls", "dash")  # these come seconds at a time
_MOST_BEHIND, _LONGEST_SKIP = 1.0, 2.0  # in seconds


def connect(address: str) -> Any:
    """An open container."""
    import certifi

    scheme, _, rest = address.partition("://")
    options = {
        "protocol_whitelist": _PROTOCOLS,
        "rtsp_flags": "prefer_tcp",  # over UDP, a busy machine loses parts of frames
        "analyzeduration": "500000",  # in microseconds; all that it reads is late by then
        "tls_verify": "1",
        "ca_file": os.environ.get("SSL_CERT_FILE") or certifi.where(),
    }
    # Only the answer tells which of the options it needs: an address may lead on to another.
    warnings.filterwarnings("ignore", category=av().error.UnusedOptionWarning, module=__name__)
    return av().open(f"{scheme.lower()}://{rest}", container_options=options, timeout=_TIMEOUT)


def is_live(container: Any) -> bool:
    """Whether it has no stated end."""
    name = container.format.name
    if name in (*_SEGMENTED, "rtsp") or container.name.startswith("rtmp"):
        return not container.duration
    # Some cameras state a huge size, and MP4 in fragments states the length of the first few.
    counted = any(stream.frames for stream in container.streams.video)
    has_length = container.duration and (counted or not name.startswith("mov"))
    return name == "mpjpeg" or not (container.size or has_length)


def photograph(container: Any) -> Decoded | None:
    """The image, if that is what it is. We decode it ourselves, as we would its file."""
    if not container.format.name.endswith(("_pipe", "image2")):
        return None
    with closing(container):
        content = bytearray()
        for packet in container.demux():
            content += bytes(packet)
            if len(content) > _MAX_PHOTO_BYTES:
                raise ValueError(f"it is over {_MAX_PHOTO_BYTES:,} bytes")
    try:
        return decode_bytes(bytes(content))
    except ImageError as error:
        raise ValueError(str(error)) from None


def receive(container: Any) -> Iterator[Received]:
    """A live stream's pictures, as they happen."""
    with closing(container):
        decoder, name = Decoder(container, delayed=False), container.format.name
        seen_at = time.monotonic()

        def of_video() -> Iterator[Any]:
            for packet in _until_closed(container):
                if time.monotonic() - seen_at > _LONGEST_BLANK:  # its sound may go on without it
                    raise ValueError("its pictures have stopped")
                if packet.stream is decoder.stream:
                    yield packet

        packets = of_video()
        if name not in _UNSTAMPED:
            packets = _paced(packets) if name in _SEGMENTED else _keeping_up(packets)
        for packet in packets:
            for picture in decoder.decode(packet):
                seen_at = time.monotonic()
                yield picture, None if name in _UNSTAMPED else picture.stamp


def film(camera: int) -> Iterator[Received]:
    """A camera's pictures."""
    capture = cv2.VideoCapture(camera)
    try:
        if not capture.isOpened():
            raise ValueError("there is no such camera, or it is in use")
        while (taken := capture.read())[0]:
            yield cv2.cvtColor(taken[1], cv2.COLOR_BGR2RGB), None  # type: ignore[misc]
    finally:
        capture.release()


def _until_closed(container: Any) -> Iterator[Any]:
    try:
        yield from container.demux()
    except av().FFmpegError as error:
        if error.errno != errno.EIO:  # as which FFmpeg reports the end of HTTP that has no length
            raise


def _lateness(packet: Any) -> float | None:
    """Our clock less the stream's. It grows when we fall behind."""
    ticks = packet.pts if packet.dts is None else packet.dts
    return None if ticks is None else time.monotonic() - float(ticks * packet.time_base)


def _keeping_up(packets: Iterator[Any]) -> Iterator[Any]:
    """If even decoding is too slow, a queue would build up in the socket: skip to a key frame."""
    least, skipping_since = float("inf"), None
    for packet in packets:
        if (late := _lateness(packet)) is not None:
            least, now = min(least, late), time.monotonic()
            if skipping_since is None and late - least > _MOST_BEHIND:
                skipping_since = now
            if skipping_since is not None and packet.is_keyframe:
                # Skipping empties a queue at once, so what it cannot mend is the sender's clock.
                if now - skipping_since > _LONGEST_SKIP:
                    least = late
                if late - least < _MOST_BEHIND / 2:
                    skipping_since = None
        if skipping_since is None:
            yield packet


def _paced(packets: Iterator[Any]) -> Iterator[Any]:
    """At the stream's own speed, or all but the end of each segment would be dropped as old."""
    first = None
    for packet in packets:
        if (late := _lateness(packet)) is not None:
            if first is None or abs(first - late) > 3 * _TIMEOUT:  # its clock has jumped
                first = late
            time.sleep(min(max(first - late, 0), 1))
        yield packet
