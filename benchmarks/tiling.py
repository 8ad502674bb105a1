"""Tiling: the AP that it recovers on mosaics, its speed against SAHI, and its memory. Linux only.

SAHI runs YOLOv5's checkout in that one's environment, on the same tiles, and with no network.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from measure import BOXSIGHT, PEER_ENVIRONMENT, compare, print_machine, run

HERE = Path(__file__).parent
TILE = 640


class Trial:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        self.weights = shutil.copyfile(arguments.weights, scratch / arguments.weights.name)
        self.flags = ["--weights", self.weights, "--project", scratch, "--exist-ok"]

    def mosaics(self, side: int, *most: int) -> Path:
        if not (folder := self.scratch / "-".join(map(str, [side, *most]))).exists():
            run(
                [
                    sys.executable,
                    HERE / "mosaics.py",
                    self.arguments.annotations,
                    folder,
                    side,
                    *most,
                ]
            )
        return folder

    def ap(self, data: Path, *flags: object) -> float:
        given = self.flags[2:] if "--predictions" in flags else self.flags
        run([*BOXSIGHT, "val", data, *given, *flags])
        return 100 * json.loads((self.scratch / "exp/metrics.json").read_text())["ap"]

    def accuracy(self) -> None:
        separate = self.ap(self.arguments.annotations)
        print(f"\nAP of the separate images: {separate:.2f}")
        for side in self.arguments.sides:
            whole, tiled = (self.ap(self.mosaics(side), "--tile", tile) for tile in (0, TILE))
            share = tiled / separate
            print(f"  {side} px mosaics: {whole:.2f} whole, {tiled:.2f} tiled ({share:.1%})")

    def speed(self) -> None:
        folder, results = self.mosaics(self.arguments.sides[0], 12), self.scratch / "sahi.json"
        peer = ["unshare", "-rn", self.arguments.python.absolute(), HERE / "sahi_peer.py"]
        commands = {
            "boxsight": [*BOXSIGHT, "detect", folder, *self.flags, "--tile", TILE, "--nosave"],
            "SAHI": [*peer, self.arguments.yolov5, self.weights, folder, TILE, 0.25, 0.45, results],
        }
        compare(f"12 mosaics of {self.arguments.sides[0]} px", commands, self.arguments.repeats)
        ours = self.ap(folder, "--tile", TILE, "--conf", 0.25, "--iou", 0.45)
        theirs = self.ap(folder, "--predictions", results)
        print(f"  AP at those thresholds: {ours:.2f}, and SAHI's {theirs:.2f}")

    def memory(self) -> None:
        line = [*BOXSIGHT, "detect", self.mosaics(10_000, 1), *self.flags, "--tile", TILE]
        compare("One 10,000 px image, annotated image saved", {"boxsight": line}, 1)


def main() -> None:
    parts = ["accuracy", "speed", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yolov5", type=Path, required=True, help="its checkout")
    parser.add_argument("--python", type=Path, required=True, help="its Python, with sahi too")
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--annotations", type=Path, required=True, help="the images' COCO file")
    parser.add_argument("--sides", type=int, nargs="+", default=[2560, 1920, 4000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    os.environ.update(PEER_ENVIRONMENT)
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(arguments, Path(scratch))
        for part in arguments.only:
            getattr(trial, part)()


if __name__ == "__main__":
    main()
