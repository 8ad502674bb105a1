"""boxsight against YOLOv5 on one device: images a second in detection and in training, and AP.

A rate is the extra images of a longer job over its extra time, so start-up is in neither tool's.
"""

import argparse
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path

from measure import BOXSIGHT, PEER_ENVIRONMENT, images_in, many_images, print_machine, run

LONGER = 5  # boxsight also does a job this many times as long, or start-up's noise would show
COPIES = 8  # of each training image, so that the ends of epochs cost either tool little


def rates(title: str, ours: Callable, theirs: Callable, sizes: list[int], images: int = 1) -> None:
    """`ours` and `theirs` give the command for a job of some size, in units of `images`."""
    print(f"\n{title}")
    tools = {"boxsight": (ours, [*sizes, LONGER * sizes[1]]), "YOLOv5": (theirs, sizes)}
    first = None
    for name, (command, jobs) in tools.items():
        run(command(jobs[0]))  # warms the caches
        seconds = [run(command(size)).seconds for size in jobs]
        rate = images * (jobs[-1] - jobs[0]) / (seconds[-1] - seconds[0])
        first = first or rate
        each = "; ".join(f"{images * n:,} in {s:.1f} s" for n, s in zip(jobs, seconds, strict=True))
        print(f"  {name:10}{rate:7.0f} a second {first / rate:6.2f}x   {each}", flush=True)


class Contest:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        weights = shutil.copyfile(arguments.weights, scratch / arguments.weights.name)
        self.flags = ["--weights", weights, "--device", arguments.device, "--project", scratch]
        self.half = ["--half"] * (arguments.device != "cpu")

    def ours(self, command: str, *more: object) -> list:
        return [*BOXSIGHT, command, *self.flags, *more]

    def theirs(self, command: str, *more: object) -> list:
        python, script = self.arguments.python.absolute(), self.arguments.yolov5 / f"{command}.py"
        return ["unshare", "-rn", python, script, *self.flags, *more]

    def as_yolo(self, data: Path, name: str, settings: str = "") -> Path:
        """A copy, since YOLOv5 writes beside its data."""
        copy = self.scratch / name
        run([*BOXSIGHT, "data", "convert", data, "--to", "yolo", "--output", copy])
        with (copy / "data.yaml").open("a") as file:
            file.write(f"path: {copy}\n{settings}")
        return copy / "data.yaml"

    def detection(self) -> None:
        def flags(count: int) -> list:
            if not (folder := self.scratch / str(count)).exists():
                many_images(self.arguments.images, folder, count)
            return [*self.half, "--nosave", "--save-txt", "--save-conf", "--source", folder]

        rates(
            "Detection, JPEG to boxes",
            lambda count: self.ours("detect", *flags(count)),
            lambda count: self.theirs("detect", *flags(count)),
            self.arguments.counts,
        )

    def accuracy(self) -> None:
        truth, same = self.arguments.annotations, ["--iou-thres", 0.65]
        data = self.as_yolo(truth, "scored", "train: images\nval: images\n")
        run(self.theirs("val", "--data", data, *same, *self.half, "--save-json", "--name", "peer"))
        (predictions,) = self.scratch.glob("peer/*predictions.json")
        scoring = [*BOXSIGHT, "val", truth, "--project", self.scratch]
        commands = {
            "boxsight": self.ours("val", truth, *same),
            "boxsight, fp32": self.ours("val", truth, *same, "--precision", "fp32"),
            "YOLOv5": [*scoring, "--predictions", self.by_coco_ids(predictions)],
        }
        print("\nCOCO AP")
        for name, command in commands.items():
            run([*command, "--name", name])
            ap = json.loads((self.scratch / name / "metrics.json").read_text())["ap"]
            print(f"  {name:16}{100 * ap:6.2f}", flush=True)

    def by_coco_ids(self, predictions: Path) -> Path:
        """On a copy of the data, YOLOv5 numbers the classes from 0."""
        categories = json.loads(self.arguments.annotations.read_text())["categories"]
        ids, rows = sorted(one["id"] for one in categories), json.loads(predictions.read_text())
        predictions.write_text(
            json.dumps([r | {"category_id": ids[r["category_id"]]} for r in rows])
        )
        return predictions

    def training(self) -> None:
        data = self.as_yolo(self.arguments.data, "learnt")
        for path, copy in product(list(data.parent.glob("*/train/*")), range(1, COPIES)):
            os.link(path, path.with_name(f"{copy}-{path.name}"))
        same = ["--data", data, "--img", 640, "--batch-size", 16, "--cache", "--epochs"]
        rates(
            "Training every layer",
            lambda epochs: self.ours("train", "--freeze", 0, *same, epochs),
            lambda epochs: self.theirs("train", "--noval", "--nosave", *same, epochs),
            self.arguments.epochs,
            images=len(images_in(data.parent / "images/train")),
        )


def main() -> None:
    parts = ["detection", "accuracy", "training"]
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "yolov5", "python", "weights", "images", "annotations", "data":
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--device", default="0")
    parser.add_argument("--counts", type=int, nargs=2, default=[462, 3696], help="to detect in")
    parser.add_argument("--epochs", type=int, nargs=2, default=[1, 5])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    os.environ.update(PEER_ENVIRONMENT)
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        contest = Contest(arguments, Path(scratch))
        for part in arguments.only:
            getattr(contest, part)()


if __name__ == "__main__":
    main()
