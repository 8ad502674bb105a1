"""boxsight against torchvision: the full-size detectors on the same weights, and assignment."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measure import images_in, print_machine
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

import boxsight
from boxsight import geometry, ops
from boxsight.detectors.sliding_window import SlidingWindow

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from torchvision_models import detect, seeded_faster_rcnn, seeded_fcos, seeded_ssd


def take_turns(tools: dict, jobs: list) -> dict[str, list]:
    """Print each tool's median time a job, beside the last tool's. Gives their results."""
    seconds, results = {name: [] for name in tools}, {name: [] for name in tools}
    for job in [jobs[0], *jobs]:  # the first round warms up
        for name, tool in tools.items():
            started = time.perf_counter()
            results[name].append(tool(job))
            seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(own[1:]) for name, own in seconds.items()}
    for name, median in medians.items():
        print(
            f"  {name:32}{1000 * median:8.1f} ms {[*medians.values()][-1] / median:6.1f}x as fast"
        )
    return {name: own[1:] for name, own in results.items()}


def full_size(name: str, model: torch.nn.Module, paths: list[Path], **limits: float) -> None:
    print(f"\n{name}, from file to boxes")
    with tempfile.TemporaryDirectory() as folder:
        torch.save(model.state_dict(), weights := Path(folder, "model.pth"))
        default, exact = boxsight.load(weights), boxsight.load(weights, "fp32")
    tools = {
        f"boxsight, {default.precision}": lambda path: default(path, **limits),
        "boxsight, --precision fp32": lambda path: exact(path, **limits),
        "torchvision": lambda path: detect(model, boxsight.read_image(path)),
    }
    *ours, theirs = take_turns(tools, paths).values()
    for precision, found in zip([default.precision, "fp32"], ours, strict=True):
        print(
            f"  {precision} has {matched(found, theirs):.1%} of its boxes, at IoU 0.9 and in class"
        )
    # Resizing to whole grey levels changes a seeded network's answers, so leave that out too.
    side = exact.card.resize.short_side or exact.card.resize.size[0]
    crops = [
        np.pad(boxsight.read_image(path), [(0, side)] * 2 + [(0, 0)], "wrap") for path in paths
    ]
    crops = [crop[:side, :side].copy() for crop in crops[:5]]
    share = matched(
        [exact(crop, **limits) for crop in crops], [detect(model, c) for c in crops], 0.999
    )
    print(f"  on images that need no resizing, fp32 has {share:.1%} at IoU 0.999")


def matched(ours: list, theirs: list, iou: float = 0.9) -> float:
    hits = [
        ((geometry.pairwise_iou(boxes, own.boxes) > iou) & (labels[:, None] == own.labels)).any(1)
        for own, (boxes, _, labels) in zip(ours, theirs, strict=True)
    ]
    return np.concatenate(hits).mean()


def assignment(most_objects: int) -> None:
    print(f"\nAssignment: 16 images of 1 to {most_objects} objects, 25,000 anchors")
    torch.manual_seed(0)
    anchors = ops.anchor_grid(ops.anchor_shapes([32, 64, 128, 256, 400], [0.5, 2]), 50, 50, 16)
    corners = torch.rand(16, most_objects, 2) * 600
    boxes = torch.cat([corners, corners + 16 + torch.rand_like(corners) ** 2 * 300], 2)
    counts = torch.randint(1, most_objects + 1, (16, 1))
    padded = boxes * (torch.arange(most_objects) < counts)[..., None]
    listed = [own[:count] for own, count in zip(boxes, counts, strict=True)]
    matcher = Matcher(0.7, 0.3, allow_low_quality_matches=True)
    tools = {
        "boxsight": lambda _: ops.assign_by_iou(anchors, padded, 0.7, 0.3),
        "torchvision, box_iou and Matcher": lambda _: [
            matcher(box_iou(b, anchors)) for b in listed
        ],
    }
    take_turns(tools, range(15))


@torch.no_grad()
def sliding_window(path: Path) -> None:
    print("\nsliding-window in torch, on 320x320 and all ten levels")
    torch.manual_seed(0)
    detector = SlidingWindow(width=48, classes=3).eval()
    for head in (detector.class_head, detector.box_head):  # so that the outputs are about 1
        torch.nn.init.normal_(head.weight, std=0.1)
    image = torch.tensor(np.pad(boxsight.read_image(path), [(0, 320)] * 2 + [(0, 0)], "wrap"))
    tools = {
        "convolutional": detector.windows,
        "window by window": lambda images: detector.windows(images, one_by_one=True),
    }
    fast, slow = take_turns(tools, [image[None, :320, :320]] * 3).values()
    gap = max((a - b).abs().max() for a, b in zip(fast[0], slow[0], strict=True))
    print(f"  {len(fast[0][2]):,} windows; the outputs differ by at most {gap:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=15)
    arguments = parser.parse_args()
    paths = images_in(arguments.images)[: arguments.limit]
    print_machine()
    for most_objects in (15, 100):
        assignment(most_objects)
    sliding_window(paths[0])
    full_size("ssd300-vgg16", seeded_ssd(), paths, conf=0.01, max_det=200)
    full_size("faster-rcnn-r50", seeded_faster_rcnn(), paths, conf=0.05, max_det=100)
    full_size("fcos-r50", seeded_fcos(), paths, conf=0.2, max_det=100)


if __name__ == "__main__":
    main()
