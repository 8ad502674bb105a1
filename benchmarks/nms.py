"""boxsight's NMS against torchvision's, and its share of a frame."""

import argparse
import statistics
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torchvision
from measure import images_in, print_machine

import boxsight
from boxsight.geometry import center_to_corners, nms

# Boxes, the objects that they cluster on, and the image's side.
SCENES = [
    (6_000, 60, 1_000),
    (6_000, 6_000, 1_000),
    (30_000, 300, 1_000),
    (30_000, 30_000, 1_000),
    (100_000, 10_000, 10_000),
    (100_000, 100_000, 10_000),
]


def scene(count: int, objects: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    truth = np.hstack(
        [random.uniform(0, side, (objects, 2)), random.uniform(20, 200, (objects, 2))]
    )
    boxes = truth[np.arange(count) % objects]
    boxes += random.normal(0, 0.12, (count, 4)) * np.tile(boxes[:, 2:], 2)
    return center_to_corners(boxes).astype(np.float32), random.random(count, np.float32)


def timed(function, *arguments):
    """The median of at least three runs, in milliseconds, and the result."""
    times = []
    while len(times) < 3 or sum(times) < 500:
        started = time.perf_counter()
        result = function(*arguments)
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times), result


def share_of_a_frame(weights: Path, folder: Path) -> None:
    model, paths, spent = boxsight.load(weights), images_in(folder), []

    def watched(*arguments):
        started = time.perf_counter()
        kept = nms(*arguments)
        spent.append(time.perf_counter() - started)
        return kept

    for path in paths:  # so that building kernels does not pad the frame's time
        model(path)
    with mock.patch("boxsight.inference.selection.nms", watched):
        started = time.perf_counter()
        for path in paths:
            model(path)
        total = time.perf_counter() - started
    frame = f"{1000 * total / len(paths):.1f} ms"
    print(f"NMS is {1000 * sum(spent) / len(paths):.2f} ms of {frame}: {sum(spent) / total:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, help="with --images, to time real frames")
    parser.add_argument("--images", type=Path)
    arguments = parser.parse_args()
    print_machine()
    for count, objects, side in SCENES:
        boxes, scores = scene(count, objects, side)
        nms(boxes, scores, 0.5)  # loads the compiled kernel
        ours, kept = timed(nms, boxes, scores, 0.5)
        theirs, expected = timed(torchvision.ops.nms, *map(torch.tensor, (boxes, scores)), 0.5)
        same = "same boxes" if kept.tolist() == expected.tolist() else "DIFFERENT BOXES"
        print(
            f"  {count:7,} boxes on {objects:7,} objects, {side:6,} px: {ours:6.1f} ms against"
            f" {theirs:8.1f} ms, {theirs / ours:6.1f}x, {same}"
        )
    if arguments.weights and arguments.images:
        share_of_a_frame(arguments.weights, arguments.images)


if __name__ == "__main__":
    main()
