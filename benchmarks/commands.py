"""Every command and its Python call, whole process, on made-up shapes and on ten times as many."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from measure import BOXSIGHT, print_machine, run

# {data} is a dataset, {model} the graph that training left, and {out} a path that is free.
JOBS = {
    "data demo {out} --images {images}": "write_demo('{out}', {images})",
    "data check {data} --project {out}": None,
    "data anchors {data} --project {out}": None,
    "data convert {data} --to coco --output {out}": (
        "write_dataset(read_dataset('{data}'), '{out}', 'coco')"
    ),
    "data split {data} --output {out}": (
        "write_dataset(split_dataset(read_dataset('{data}')), '{out}', 'yolo')"
    ),
    "train {data} --epochs 1 --project {out}": "train('{data}', epochs=1, project='{out}')",
    "tune {data} --epochs 1 --trials 2 --project {out}": (
        "tune('{data}', epochs=1, trials=2, project='{out}')"
    ),
    "detect {data} --model {model} --nosave --project {out}": (
        "list(load('{model}').stream('{data}'))"
    ),
    "val {data} --model {model} --project {out}": (
        "save_evaluation(evaluate('{model}', '{data}'), '{out}')"
    ),
    "export {model} --nms --data {data} --project {out}": (
        "export('{model}', nms=True, data='{data}', project='{out}')"
    ),
    "models": None,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--only", nargs="+", help="the first words of the commands to time")
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as name:
        scratch, sizes = Path(name), (arguments.images, 10 * arguments.images)
        for images in sizes:
            run([*BOXSIGHT, "data", "demo", scratch / str(images), "--images", images])
        run([*BOXSIGHT, "train", scratch / str(sizes[1]), "--epochs", 1, "--project", scratch])
        model, out = scratch / "exp/weights/best.onnx", scratch / "out"
        run([*BOXSIGHT, "val", scratch / str(sizes[1]), "--model", model, "--project", scratch])

        titles = [f"{way}, {images:,}" for images in sizes for way in ("command", "Python")]
        print(" " * 14 + "".join(title.rjust(16) for title in titles))
        for command, call in JOBS.items():
            if arguments.only and command.split()[0] not in arguments.only:
                continue
            row = command.partition(" {")[0].ljust(14)
            python = [sys.executable, "-c", f"from boxsight import *; {call}"] if call else None
            for images in sizes:
                names = {
                    "data": scratch / str(images),
                    "images": images,
                    "model": model,
                    "out": out,
                }
                for line in [*BOXSIGHT, *command.split()], python:
                    cost = line and run([word.format(**names) for word in line])
                    row += f"{cost.seconds:14.2f} s" if cost else " " * 16
                    shutil.rmtree(out, ignore_errors=True)
            print(row, flush=True)


if __name__ == "__main__":
    main()
