"""boxsight against YOLOv5 on one device: images a second in detection and in training, and AP.

A rate is the extra images of a longer job over its extra time, so start-up is in neither tool's.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

from measure import BOXSIGHT, PEER_ENVIRONMENT, images_in, print_machine, run
from scaling import many_images


def rates(title: str, commands: dict, counts: tuple[int, int]) -> None:
    """`commands` give the line for the shorter job, 0, or the longer one, 1."""
    print(f"\n{title}")
    first = None
    for name, command in commands.items():
        _, short, long = (run(command(job)).seconds for job in (0, 0, 1))
        first = first or (long - short)
        rate, ratio = (counts[1] - counts[0]) / (long - short), (long - short) / first
        print(
            f"  {name:10}{rate:8.0f} images a second {ratio:5.2f}x; {long:.1f} s in all", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "yolov5", "python", "weights", "images", "annotations", "data":
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--device", default="0")
    parser.add_argument("--counts", type=int, nargs=2, default=[1000, 6000], help="to detect in")
    parser.add_argument("--epochs", type=int, nargs=2, default=[2, 12])
    arguments = parser.parse_args()
    os.environ.update(PEER_ENVIRONMENT)
    print_machine()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        weights = shutil.copyfile(arguments.weights, scratch / arguments.weights.name)
        flags = ["--weights", weights, "--device", arguments.device, "--project", scratch]

        def peer(script: str) -> list:
            return [
                "unshare",
                "-rn",
                arguments.python.absolute(),
                arguments.yolov5 / script,
                *flags,
            ]

        folders = [many_images(arguments.images, scratch / str(n), n) for n in arguments.counts]
        half = ["--half"] * (arguments.device != "cpu")
        labels = [*half, "--nosave", "--save-txt", "--save-conf", "--source"]
        detecting = {
            "boxsight": lambda job: [*BOXSIGHT, "detect", *flags, *labels, folders[job]],
            "YOLOv5": lambda job: [*peer("detect.py"), *labels, folders[job]],
        }
        rates("Detection, JPEG to boxes", detecting, arguments.counts)
        for precision in "auto", "fp32":
            scoring = ["--iou", 0.65, "--precision", precision, "--name", precision]
            run([*BOXSIGHT, "val", arguments.annotations, *flags, *scoring])
            ap = json.loads((scratch / precision / "metrics.json").read_text())["ap"]
            print(f"  COCO AP, {precision}: {100 * ap:.2f}")

        copy = scratch / "data"
        run([*BOXSIGHT, "data", "convert", arguments.data, "--to", "yolo", "--output", copy])
        with (copy / "data.yaml").open("a") as settings:
            settings.write(f"path: {copy}\n")
        same = [
            "--data",
            copy / "data.yaml",
            "--img",
            640,
            "--batch-size",
            16,
            "--cache",
            "--epochs",
        ]
        training = {
            "boxsight": lambda job: [
                *BOXSIGHT,
                "train",
                *flags,
                "--freeze",
                0,
                *same,
                arguments.epochs[job],
            ],
            "YOLOv5": lambda job: [*peer("train.py"), *same, arguments.epochs[job]],
        }
        images = len(images_in(copy / "images/train"))
        rates("Training, with validation", training, tuple(images * n for n in arguments.epochs))


if __name__ == "__main__":
    main()
