"""Loading large generated datasets, against pycocotools and Ultralytics. Linux only.

Each tool loads in a process of its own, and only the loading is timed.
"""

import argparse
import io
import json
import os
import random
import sys
import tempfile
from pathlib import Path

from measure import PEER_ENVIRONMENT, print_machine, run
from PIL import Image

BOXES_PER_IMAGE, CLASSES = 7.5, 80
# What each tool imports, and then does with `path`.
LOADERS = {
    "boxsight": ("from boxsight import read_dataset", "read_dataset(path)"),
    "pycocotools": ("from pycocotools.coco import COCO", "COCO(path)"),
    "Ultralytics": (
        "from ultralytics.data import YOLODataset",
        f"YOLODataset(path + '/images', data={{'names': dict.fromkeys(range({CLASSES}), 'x')}},"
        " augment=False)",
    ),
}


def boxes(count: int):
    for _ in range(count):
        width, height = random.uniform(5, 300), random.uniform(5, 200)
        corner = random.uniform(0, 639 - width), random.uniform(0, 479 - height)
        yield random.randrange(CLASSES), [round(value, 2) for value in (*corner, width, height)]


def write_images(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    Image.new("RGB", (640, 480)).save(content := io.BytesIO(), "JPEG")
    for number in range(count):
        (folder / f"{number:012}.jpg").write_bytes(content.getvalue())


def write_coco(root: Path, count: int) -> Path:
    write_images(root / "images", count)
    with (root / "instances.json").open("w") as file:  # piece by piece, to keep this process small
        categories = [{"id": label + 1, "name": f"class {label}"} for label in range(CLASSES)]
        file.write(f'{{"categories": {json.dumps(categories)}, "images": [')
        for number in range(count):
            image = {"id": number, "file_name": f"{number:012}.jpg", "width": 640, "height": 480}
            file.write("," * bool(number) + json.dumps(image))
        file.write('], "annotations": [')
        for number, (label, box) in enumerate(boxes(int(count * BOXES_PER_IMAGE))):
            ids = {"id": number + 1, "image_id": random.randrange(count), "category_id": label + 1}
            shape = {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}
            file.write("," * bool(number) + json.dumps(ids | shape))
        file.write("]}")
    return root / "instances.json"


def write_yolo(root: Path, count: int) -> Path:
    write_images(root / "images", count)
    (root / "labels").mkdir()
    for number in range(count):
        rows = (
            f"{label} {(x + w / 2) / 640:.6f} {(y + h / 2) / 480:.6f} {w / 640:.6f} {h / 480:.6f}\n"
            for label, (x, y, w, h) in boxes(7 + number % 2)
        )
        (root / "labels" / f"{number:012}.txt").write_text("".join(rows))
    return root


def load(tool: str, python: list, path: Path) -> tuple[float, float]:
    imports, call = LOADERS[tool]
    with tempfile.NamedTemporaryFile("r") as output:
        script = (
            f"import sys, time; {imports}; path = sys.argv[1]; started = time.perf_counter();"
            f" {call}; open(sys.argv[2], 'w').write(str(time.perf_counter() - started))"
        )
        megabytes = run([*python, "-c", script, path, output.name]).megabytes
        return float(output.read()), megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", type=Path, required=True, help="one that has ultralytics")
    peer = ["unshare", "-rn", parser.parse_args().python.absolute()]
    os.environ.update(PEER_ENVIRONMENT)
    random.seed(0)
    print_machine()
    for write, size, tool, python in [
        (write_coco, 120_000, "pycocotools", [sys.executable]),
        (write_yolo, 100_000, "Ultralytics", peer),
    ]:
        for count in (size // 10, size):
            with tempfile.TemporaryDirectory() as scratch:
                path = write(Path(scratch, "dataset"), count)
                # A file's first reading records its access time, which would tax the first tool.
                for file in Path(scratch).rglob("*.*"):
                    with file.open("rb") as opened:
                        opened.read(1)
                os.sync()
                ours, theirs = load("boxsight", [sys.executable], path), load(tool, python, path)
            print(
                f"  {count:7,} images: {ours[0]:5.2f} s and {ours[1]:4.0f} MB; {tool}"
                f" {theirs[0]:5.2f} s and {theirs[1]:4.0f} MB; {theirs[0] / ours[0]:.1f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
