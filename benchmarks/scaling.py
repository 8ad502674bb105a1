"""Time and peak memory on a job and on one ten times as long, by the command and from Python."""

import argparse
import sys
import tempfile
from pathlib import Path

import av
from measure import BOXSIGHT, compare, many_images, print_machine

STREAM = "import boxsight, sys; sum(map(len, boxsight.load(sys.argv[1]).stream(sys.argv[2])))"


def repeat_video(source: Path, target: Path, times: int) -> Path:
    """Its packets, again and again, with no decoding."""
    with av.open(target, "w") as output:
        for turn in range(times):
            with av.open(source) as video:
                stream = video.streams.video[0]
                if not turn:
                    copy = output.add_stream_from_template(stream)
                for packet in filter(lambda packet: packet.size, video.demux(stream)):
                    packet.pts += turn * stream.duration
                    packet.dts += turn * stream.duration
                    packet.stream = copy
                    output.mux(packet)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--source", type=Path, required=True, help="a folder of images, or a video")
    arguments = parser.parse_args()
    source = arguments.source
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--weights", arguments.weights, "--project", scratch, "--save-txt"]
        if source.is_dir():
            flags.append("--nosave")
            sizes = 1_000, 10_000
            jobs = {f"{n:,} images": many_images(source, Path(scratch, str(n)), n) for n in sizes}
        else:
            longer = repeat_video(source, Path(scratch, "longer.mp4"), 10)
            jobs = {"the video": source, "ten times as long": longer}
        for title, command in {
            "boxsight detect": [*BOXSIGHT, "detect", *flags],
            "model.stream": [sys.executable, "-c", STREAM, arguments.weights],
        }.items():
            compare(title, {name: [*command, job] for name, job in jobs.items()}, repeats=1)


if __name__ == "__main__":
    main()
