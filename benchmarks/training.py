"""boxsight train against YOLOv5's train.py: the AP reached in a share of its time. Linux only.

Finished runs are remembered in the work folder, so the time that this takes can be spread out.
"""

import argparse
import json
import os
import shutil
import statistics
from dataclasses import asdict
from itertools import product
from pathlib import Path

from measure import BOXSIGHT, PEER_ENVIRONMENT, compare, print_machine, run

PEER_EPOCHS = 50
MARGIN = 0.98  # of the time allowed, since a budget is met only to within a second or two


class Contest:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.work = arguments.work.absolute()
        self.work.mkdir(parents=True, exist_ok=True)
        self.weights = Path(shutil.copyfile(arguments.weights, self.work / arguments.weights.name))
        self.settings = self.work / "yolo" / "data.yaml"  # a copy: YOLOv5 writes beside its data
        if not self.settings.exists():
            copy = self.settings.parent
            run([*BOXSIGHT, "data", "convert", arguments.data, "--to", "yolo", "--output", copy])
            with self.settings.open("a") as settings:
                settings.write(f"path: {copy}\n")

    def once(self, name: str, command: list) -> dict:
        """The cost of a command whose results go in the folder `name`."""
        record = self.work / f"{name}.json"
        if not record.exists():
            place = ["--project", self.work, "--name", name, "--exist-ok"]
            record.write_text(json.dumps(asdict(run([*command, *place]))))
        return json.loads(record.read_text())

    def ap(self, name: str) -> float:
        return 100 * json.loads((self.work / name / "metrics.json").read_text())["ap"]

    def peer(self, script: str) -> list:
        python, checkout = self.arguments.python.absolute(), self.arguments.yolov5.absolute()
        flags = ["--data", self.settings, "--img", self.arguments.img]
        return ["unshare", "-rn", python, checkout / script, *flags]

    def theirs(self, seed: int) -> dict:
        name = f"YOLOv5-{seed}"
        flags = ["--weights", self.weights, "--epochs", PEER_EPOCHS, "--cache", "--seed", seed]
        cost = self.once(name, [*self.peer("train.py"), *flags])
        # Its own val.py makes the predictions, and COCO's metric scores them.
        best = self.work / name / "weights" / "best.pt"
        self.once(f"{name}-val", [*self.peer("val.py"), "--weights", best, "--save-json"])
        (predictions,) = (self.work / f"{name}-val").glob("*predictions.json")
        self.once(f"{name}-coco", [*BOXSIGHT, "val", self.settings, "--predictions", predictions])
        return cost | {"ap": self.ap(f"{name}-coco")}

    def ours(self, model: str, share: float, seconds: float, seed: int) -> dict:
        name, data = f"{model}-{share:.2f}-{seed}", self.arguments.data
        weights, minutes = self.weights if model == "yolov5" else model, MARGIN * seconds / 60
        flags = ["--model", weights, "--img", self.arguments.img, "--seed", seed]
        cost = self.once(name, [*BOXSIGHT, "train", data, *flags, "--minutes", minutes])
        exported = self.work / name / "weights" / "best.onnx"
        self.once(f"{name}-val", [*BOXSIGHT, "val", data, "--model", exported])
        return cost | {"ap": self.ap(name), "val": self.ap(f"{name}-val"), "asked": 60 * minutes}

    def detection(self, name: str) -> None:
        """A trained model's speed beside the starting checkpoint's, on the training images."""
        images, trained = self.settings.parent / "images", self.work / name / "weights/best.onnx"
        line = [*BOXSIGHT, "detect", images, "--img", 640, "--nosave", "--project", self.work]
        models = {self.weights.name: self.weights, name: trained}
        compare("Detection", {key: [*line, "--model", path] for key, path in models.items()}, 3)

    def memory(self) -> None:
        """Peak memory when the training split is ten times as large."""
        small, large = self.settings.parent, self.work / "tenfold"
        if not large.exists():
            shutil.copytree(small, large, copy_function=os.link, ignore=lambda *_: ["data.yaml"])
            (large / "data.yaml").write_text(self.settings.read_text().replace(str(small), "."))
            for path, copy in product(list(large.glob("*/train/*")), range(9)):
                os.link(path, path.with_name(f"{copy}-{path.name}"))
        for data, gigabytes in (small, 0), (large, 0.5), (large, 2):
            flags = ["--img", self.arguments.img, "--minutes", 1, "--cache-gb", gigabytes]
            cost = self.once(f"{data.name}-{gigabytes}", [*BOXSIGHT, "train", data, *flags])
            print(f"{data.name}, --cache-gb {gigabytes}: {cost['megabytes']:.0f} MB", flush=True)


def report(title: str, runs: list[dict]) -> dict:
    middle = {key: statistics.median(one[key] for one in runs) for key in runs[0]}
    each = ", ".join(f"{one['ap']:.1f}" for one in runs)
    line = f"{title:24}{middle['seconds']:6.0f} s{middle['megabytes']:7.0f} MB"
    line += f"   AP {middle['ap']:.1f} ({each})"
    if "asked" in middle:
        miss = max((one["seconds"] / one["asked"] - 1 for one in runs), key=abs)
        gap = max(abs(one["ap"] - one["val"]) for one in runs)
        line += f"   off its budget by {miss:+.1%}, and off val's AP by {gap:.2f}"
    print(line, flush=True)
    return middle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yolov5", type=Path, required=True, help="its checkout")
    parser.add_argument("--python", type=Path, required=True, help="its environment's Python")
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--img", type=int, required=True)
    parser.add_argument("--work", type=Path, required=True, help="a folder for this dataset's runs")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--runs",
        nargs="*",
        default=["yolov5/3", "sight-n/3"],
        help="each is a model (yolov5 for --weights), and what to divide YOLOv5's time by",
    )
    parser.add_argument("--detect", help="a finished run to time, such as sight-n-0.33-0")
    parser.add_argument("--memory", action="store_true", help="train on ten times the images")
    arguments = parser.parse_args()
    os.environ.update(PEER_ENVIRONMENT)
    print_machine()
    contest, seeds = Contest(arguments), range(arguments.seeds)
    peer = report(f"YOLOv5, {PEER_EPOCHS} epochs", [contest.theirs(seed) for seed in seeds])
    for entry in arguments.runs:
        model, _, divisor = entry.partition("/")
        share = 1 / float(divisor or 1)
        report(entry, [contest.ours(model, share, share * peer["seconds"], n) for n in seeds])
    if arguments.detect:
        contest.detection(arguments.detect)
    if arguments.memory:
        contest.memory()


if __name__ == "__main__":
    main()
