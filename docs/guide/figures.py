"""Draws the guide's figures with the library: `python docs/guide/figures.py [FOLDER]`."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import boxsight
from boxsight import Objects, geometry, losses, ops
from boxsight.data.augmentation import warp_objects
from boxsight.detectors.sliding_window import SlidingWindow
from boxsight.media.drawing import class_colour
from boxsight.media.sources import SAMPLES

PHOTO = boxsight.read_image(Path(SAMPLES, "coffee.jpg"))[:384, :576]
HEIGHT, WIDTH = PHOTO.shape[:2]
# Model-labelled, by detr-r50.
TRUTH = Objects([[172, 18, 410, 287], [326, 65, 427, 328]], [0, 1], class_names=("cup", "spoon"))
TARGETS = ops.Targets.of([TRUTH])
THIN = boxsight.Style(line_thickness=1, hide_labels=True)


def panels(*titles, photo=True, height=2.75):
    figure = Figure((3.7 * len(titles), height), layout="constrained")
    axes = figure.subplots(1, len(titles), squeeze=False)[0]
    for axis, title in zip(axes, titles, strict=True):
        axis.set_title(title, size=10)
        if photo:
            axis.imshow(PHOTO // 2, extent=(0, WIDTH, HEIGHT, 0))
            axis.set(xticks=[], yticks=[], xlim=(0, WIDTH), ylim=(HEIGHT, 0))
    return figure, axes


def outline(axis, boxes, label):
    boxsight.plot_boxes(axis, Objects(boxes, [label] * len(boxes)), THIN)


def cells(axis, stride):
    lines = {"color": "white", "lw": 0.5, "alpha": 0.5}
    axis.vlines(range(0, WIDTH, stride), 0, HEIGHT, **lines)
    axis.hlines(range(0, HEIGHT, stride), 0, WIDTH, **lines)


def boxes():
    shifts = [20, 45, 90]
    moved = [TRUTH.boxes[0] + shift for shift in shifts]
    figure, axes = panels(*(f"IoU {geometry.iou(TRUTH.boxes[0], box):.2f}" for box in moved))
    for axis, box in zip(axes, moved, strict=True):
        boxsight.plot_boxes(axis, TRUTH[:1])
        boxsight.plot_boxes(axis, Objects([box], [2], class_names=("", "", "guess")))
    return figure


def anchors():
    figure, axes = panels(
        "One cell's anchors", "Those that get an object", "Moved by their offsets"
    )
    shapes = ops.anchor_shapes([150, 230], [1, 2, 0.4], first_only=True)
    every = ops.anchor_grid(shapes, 6, 9, stride=64)
    labels, wanted = (part[0] for part in ops.anchor_targets(every, TARGETS))
    cells(axes[0], 64)
    boxsight.plot_boxes(axes[0], Objects(every.view(6, 9, 4, 4)[2, 4], range(4)), THIN)
    for label in range(2):
        own = labels == label
        outline(axes[1], every[own], label)
        offsets = ops.encode_offsets(wanted[own], every[own])
        outline(axes[2], ops.decode_offsets(offsets, every[own]), label)
    return figure


def nms():
    random = np.random.default_rng(3)
    guesses = TRUTH.boxes.repeat(7, 0) + random.normal(0, 9, (14, 4))
    scores = geometry.iou(guesses, TRUTH.boxes.repeat(7, 0))
    found = Objects(guesses, TRUTH.labels.repeat(7), scores, class_names=TRUTH.class_names)
    figure, axes = panels("Made-up candidates", "After NMS at 0.5", "At 0.85, too many stay")
    boxsight.plot_boxes(axes[0], found, THIN)
    boxsight.plot_boxes(axes[1], found[geometry.nms(guesses, scores, 0.5)])
    boxsight.plot_boxes(axes[2], found[geometry.nms(guesses, scores, 0.85)], THIN)
    return figure


def sliding_window():
    detector = SlidingWindow(width=8, levels=(4, 8))
    levels = detector.pyramid(torch.tensor(PHOTO)[None])[::2]
    titles = (f"1/{scale:g} size: the window spans {30 * scale:g} px" for _, scale in levels)
    figure, axes = panels(*titles, photo=False)
    for axis, (pixels, scale) in zip(axes, levels, strict=True):
        axis.imshow(
            pixels[0].permute(1, 2, 0).byte().numpy(), extent=(0, WIDTH / scale, HEIGHT / scale, 0)
        )
        center = geometry.corners_to_center(TRUTH.boxes[0] / scale)[:2]
        squares = geometry.center_to_corners([[*center, side, side] for side in (30, 16)])
        boxsight.plot_boxes(axis, Objects(squares, [0, 1]), boxsight.Style(hide_labels=True))
        axis.set(xticks=[], yticks=[], xlim=(0, WIDTH / scale), ylim=(HEIGHT / scale, 0))
    return figure


def yolo_grid():
    figure, axes = panels("The cells that hold a centre", "The anchors that they take")
    shapes, stride = torch.tensor([[200.0, 220], [80, 200]]), 96
    grid = ops.encode_grid(TARGETS, ops.Level(4, 6, stride), shapes, classes=2)[0]
    every = ops.anchor_grid(shapes, 4, 6, stride).view(4, 6, 2, 4)
    for axis in axes:
        cells(axis, stride)
        for row, column, anchor in grid[..., 0].nonzero().tolist():
            _, x, y = grid[row, column, anchor, :3].tolist()
            axis.fill_between(
                np.array([column, column + 1]) * stride, row * stride, (row + 1) * stride, alpha=0.4
            )
            axis.plot((column + x) * stride, (row + y) * stride, "w.")
            if axis is axes[1]:
                outline(axis, every[row, column, anchor, None], anchor)
    boxsight.plot_boxes(axes[0], TRUTH)
    return figure


def ssd():
    strides = (16, 32, 96)
    figure, axes = panels(*(f"A map of {WIDTH // n}x{HEIGHT // n} cells" for n in strides))
    for axis, stride in zip(axes, strides, strict=True):
        rows, columns = HEIGHT // stride, WIDTH // stride
        shapes = ops.anchor_shapes([2 * stride, 2.8 * stride], [1, 2, 0.5], first_only=True)
        every = ops.anchor_grid(shapes, rows, columns, stride).view(rows, columns, 4, 4)
        cells(axis, stride)
        boxsight.plot_boxes(axis, Objects(every[160 // stride, 280 // stride], range(4)), THIN)
    return figure


def rpn():
    every = ops.anchor_grid(ops.anchor_shapes([64, 128, 256], [0.5, 1, 2]), 24, 36, stride=16)
    owners = ops.assign_by_iou(every, TARGETS.boxes[0], high=0.7, low=0.3)
    kinds = {"positive": owners >= 0, "ignored": owners == -2, "background": owners == -1}
    figure, axes = panels(*(f"{int(own.sum()):,} {name}" for name, own in kinds.items()))
    for axis, own in zip(axes, kinds.values(), strict=True):
        some = torch.randperm(int(own.sum()), generator=torch.Generator().manual_seed(0))[:25]
        outline(axis, every[own][some], 2)
        boxsight.plot_boxes(axis, TRUTH)
    return figure


def roi():
    features, region = torch.arange(64.0).view(1, 1, 8, 8), torch.tensor([[[0, 3, 7, 8]]])
    pooled, aligned = (op(features, region, 2).flatten() for op in (ops.roi_pool, ops.roi_align))
    results = {"roi_pool": pooled, "roi_align": aligned}
    titles = (f"{name}: {', '.join(f'{v:g}' for v in own)}" for name, own in results.items())
    figure, axes = panels(*titles, photo=False, height=3.7)
    for axis, (x, y) in zip(axes, [(3, 5), (3.5, 5.5)], strict=True):
        axis.imshow(features[0, 0].numpy(), "Greys", vmax=220, extent=(0, 8, 8, 0))
        for value in range(64):
            axis.text(value % 8 + 0.5, value // 8 + 0.5, value, size=8, ha="center", va="center")
        bins = Objects([[0, 3, x, y], [x, 3, 7, y], [0, y, x, 8], [x, y, 7, 8]], [0] * 4)
        boxsight.plot_boxes(axis, bins, boxsight.Style(hide_labels=True))
    steps = (np.arange(4) + 0.5) / 4
    axes[1].plot(*np.meshgrid(7 * steps, 3 + 5 * steps), "r.")
    return figure


def fcos():
    figure, axes = panels("The locations of each box", "Centre-ness within the cup's box")
    maps = {
        n: ops.anchor_grid(torch.zeros(1, 2), 384 // n, 576 // n, n)[:, :2] for n in (8, 16, 32)
    }
    points = torch.cat(list(maps.values()))
    strides = torch.cat([torch.full((len(own),), n) for n, own in maps.items()])
    (labels,) = ops.assign_by_location(points, strides, TARGETS).labels
    boxsight.plot_boxes(axes[0], TRUTH)
    for label in range(2):
        colour = np.divide(class_colour(label), 255)
        axes[0].plot(*points[labels == label].T.numpy(), ".", color=colour)
    (x, y), (x1, y1, x2, y2) = points[labels == 0][0].tolist(), TRUTH.boxes[0]
    axes[0].plot([x1, x2, x, x, x], [y, y, y, y1, y2], "w", lw=1)
    central = ops.centerness(ops.encode_distances(TARGETS.boxes[0, 0], maps[8])).view(48, 72)
    axes[1].imshow(central.numpy(), "inferno", alpha=0.75, extent=(0, WIDTH, HEIGHT, 0))
    return figure


def landmarks():
    figure, axes = panels("Left is 0, right is 1", "Mirrored, they swap", "OKS at 10, 25 and 50 px")
    points = np.array([[[176, 110, 2], [406, 110, 2], [222, 265, 2]]])
    cup = Objects(TRUTH.boxes[:1], [0], keypoints=points, crowd=[False], skeleton=((0, 1), (0, 2)))
    mirror, window = np.array([[-1.0, 0, WIDTH], [0, 1, 0]]), np.array([0, 0, WIDTH, HEIGHT])
    mirrored = warp_objects(cup, mirror, window, flip=(1, 0, 2))
    for axis, photo, objects in zip(axes, [PHOTO, PHOTO[:, ::-1]], [cup, mirrored], strict=False):
        axis.imshow(boxsight.draw(photo // 2, objects, boxsight.Style(hide_labels=True)))
        for number, (x, y, _) in enumerate(objects.keypoints[0]):
            axis.text(x + 9, y - 9, number, color="white")
    for error in (10, 25, 50):
        similarity = np.exp(-(error**2) / (8 * 0.079**2 * geometry.box_area(TRUTH.boxes[0])))
        axes[2].add_patch(Circle(points[0, 2, :2], error, fill=False, color="white"))
        axes[2].text(285, 190 + 2.2 * error, f"{error} px: {similarity:.2f}", color="white", size=8)
    return figure


def loss_curves():
    titles = "On numbers", "On a box of side 1", "On a class that is there"
    figure, axes = panels(*titles, photo=False)
    errors, zeros = torch.linspace(-3, 3, 241), torch.zeros(241)
    on_numbers = {name: getattr(losses, name) for name in ("mae", "mse", "huber", "log_cosh")}
    for name, loss in (on_numbers | {"quantile, 0.9": partial(losses.quantile, q=0.9)}).items():
        axes[0].plot(errors, loss(errors, zeros), label=name)
    box = torch.tensor([0.0, 0, 1, 1])
    for name in ("iou_loss", "giou_loss", "diou_loss"):
        moved = box + errors[:, None] * torch.tensor([1, 0, 1, 0])
        axes[1].plot(errors, getattr(losses, name)(moved, box), label=name)
    chances = torch.linspace(0.02, 0.999, 241)
    axes[2].plot(chances, losses.binary_cross_entropy(chances.logit(), zeros + 1), label="binary")
    axes[2].plot(chances, losses.focal(chances.logit(), zeros + 1, alpha=1), label="focal")
    for axis, label in zip(axes, ["error", "shift", "predicted chance"], strict=True):
        axis.set(xlabel=label, ylim=(0, min(axis.get_ylim()[1], 4)))
        axis.legend(fontsize=8)
    return figure


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=90, pil_kwargs={"quality": 88, "subsampling": 0})


def draw_all(folder: Path) -> None:
    classic = boxes, anchors, nms, sliding_window, yolo_grid, ssd, rpn, roi
    for draw in (*classic, fcos, landmarks, loss_curves):
        save(draw(), folder / f"{draw.__name__.replace('_', '-')}.jpg")


if __name__ == "__main__":
    draw_all(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "images")
