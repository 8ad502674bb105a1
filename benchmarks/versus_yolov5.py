"""boxsight against YOLOv5's detect.py and val.py, with the same weights and flags. Linux only.

YOLOv5 runs from a checkout and an environment of its own, on copies, and with no network.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from measure import BOXSIGHT, PEER_ENVIRONMENT, compare, images_in, print_machine, run
from scoring import matched_labels

LABELS_ONLY = ["--nosave", "--save-txt", "--save-conf"]


class Contest:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.scratch, self.repeats = scratch, arguments.repeats
        self.annotations, self.videos = arguments.annotations, arguments.videos
        self.checkout = arguments.yolov5.absolute()
        self.python = ["unshare", "-rn", arguments.python.absolute()]
        self.weights = Path(shutil.copyfile(arguments.weights, scratch / arguments.weights.name))
        self.images = scratch / "images"
        self.images.mkdir()
        for path in images_in(arguments.images):
            shutil.copyfile(path, self.images / path.name)

    def flags(self, name: str, source: Path, *more: str) -> list:
        return ["--source", source, "--project", self.scratch, "--name", name, *more]

    def ours(self, name: str, source: Path, *more: str) -> list:
        return [*BOXSIGHT, "detect", "--weights", self.weights, *self.flags(name, source, *more)]

    def theirs(self, name: str, source: Path, *more: str, weights: Path | None = None) -> list:
        script = [*self.python, self.checkout / "detect.py", "--weights", weights or self.weights]
        return [*script, *self.flags(name, source, *more)]

    def export(self, *more: str) -> Path:
        before = set(self.scratch.glob("*_openvino_model"))
        script = [*self.python, self.checkout / "export.py", "--weights", self.weights]
        run([*script, "--include", "openvino", *more])
        (folder,) = set(self.scratch.glob("*_openvino_model")) - before
        return folder

    def duel(self, title: str, source: Path, *more: str) -> None:
        commands = {"boxsight": self.ours, "YOLOv5": self.theirs}
        lines = {name: command("run", source, *more) for name, command in commands.items()}
        compare(title, lines, self.repeats)

    def folder(self) -> None:
        data = self.scratch / "calibration.yaml"
        data.write_text(
            json.dumps({"train": str(self.images), "val": str(self.images), "names": ["any"]})
        )
        exports = {
            "OpenVINO": self.export(),
            "OpenVINO int8": self.export("--int8", "--data", data),
        }
        job = "run", self.images, *LABELS_ONLY
        commands = {
            "boxsight": self.ours(*job),
            "boxsight, fp32": self.ours(*job, "--precision", "fp32"),
            "YOLOv5": self.theirs(*job),
            **{
                f"YOLOv5, {name}": self.theirs(*job, weights=path) for name, path in exports.items()
            },
        }
        compare(f"{len(images_in(self.images))} images, labels only", commands, self.repeats)

    def saved(self) -> None:
        self.duel("The same, annotated images saved", self.images)

    def single(self) -> None:
        self.duel("One image", images_in(self.images)[0])

    def large(self) -> None:
        large = self.scratch / "large"
        run([sys.executable, Path(__file__).with_name("photographs.py"), self.images, large, 60])
        self.duel("60 12-megapixel photographs, annotated images saved", large)
        self.duel("The same, labels only", large, *LABELS_ONLY)

    def video(self) -> None:
        for path in self.videos:
            copy = Path(shutil.copyfile(path, self.scratch / path.name))
            self.duel(f"{path.name}, annotated video saved", copy)

    def agreement(self) -> None:
        run(self.theirs("theirs", self.images, *LABELS_ONLY))
        print("\nYOLOv5's boxes with a match of the same class")
        for precision in ("fp32", "auto"):
            run(self.ours(precision, self.images, *LABELS_ONLY, "--precision", precision))
            folders = (self.scratch / name / "labels" for name in ("theirs", precision))
            matched, theirs, ours = matched_labels(*folders, min_iou=0.9)
            share = f"{matched} of {theirs} ({matched / theirs:.2%})"
            print(f"  {precision}: {share} at IoU 0.9; boxsight has {ours}")

    def val(self) -> None:
        copy = self.scratch / "yolo"
        run([*BOXSIGHT, "data", "convert", self.annotations, "--to", "yolo", "--output", copy])
        with (copy / "data.yaml").open("a") as settings:
            settings.write(f"train: {copy / 'images'}\nval: {copy / 'images'}\n")
        flags = ["--weights", self.weights, "--iou-thres", "0.65", "--project", self.scratch]
        ours = [*BOXSIGHT, "val", *flags, "--data", self.annotations]
        theirs = [*self.python, self.checkout / "val.py", *flags, "--data", copy / "data.yaml"]
        compare("Validation", {"boxsight": ours, "YOLOv5": theirs}, self.repeats)
        for precision in ("fp32", "auto"):
            run([*ours, "--precision", precision, "--name", f"val-{precision}"])
            metrics = json.loads((self.scratch / f"val-{precision}/metrics.json").read_text())
            print(f"  COCO AP, {precision}: {100 * metrics['ap']:.2f}")


def main() -> None:
    # The last imports torch.
    parts = ["folder", "saved", "single", "large", "video", "val", "agreement"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yolov5", type=Path, required=True, help="its checkout")
    parser.add_argument("--python", type=Path, required=True, help="its environment's Python")
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--annotations", type=Path, required=True, help="the images' COCO file")
    parser.add_argument("--videos", type=Path, nargs="*", default=[])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    os.environ.update(PEER_ENVIRONMENT)
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        contest = Contest(arguments, Path(scratch))
        for part in parts:
            if part in arguments.only:
                getattr(contest, part)()


if __name__ == "__main__":
    main()
