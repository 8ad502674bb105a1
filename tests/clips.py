"""Small videos with known content: in frame n, a red cell is in column (n - 1) % 12."""

import io
from fractions import Fraction

import av
import numpy as np
from pictures import RED, cells


def scene(number):
    return cells(((number - 1) % 12, 2, RED))


def column_of(found):
    (box,) = found.boxes.tolist()
    return round(box[0] / 8)


def write_clip(file, frames=12, times=None, prepare=None, format=None, codec="libx264", **options):
    """At 20 frames a second, or at `times` in milliseconds. `frames` may be the pixels."""
    frames = [scene(n + 1) for n in range(frames)] if isinstance(frames, int) else frames
    target = file if isinstance(file, io.IOBase) else f"file:{file}"
    with av.open(target, "w", format, container_options=options) as container:
        quality = {"qmax": "10"} | ({} if codec == "mpeg4" else {"crf": "10"})
        stream = container.add_stream(codec, 20, {"g": "10", **quality})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.time_base = tick = Fraction(1, 1000 if times else 20)
        if prepare:
            prepare(stream)
        for pixels, time in zip(frames, times or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = time, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def read_clip(path):
    """Each frame's time and its pixels, as they are stored."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
    return [frame.time for frame in frames], [frame.to_ndarray(format="rgb24") for frame in frames]
