"""Pictures of a dataset: its labels on its images, and charts of its boxes."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import Dataset, Split
from boxsight.errors import ImageError
from boxsight.geometry import corners_to_center
from boxsight.geometry.anchors import Anchors
from boxsight.media.drawing import Style, draw_in_place
from boxsight.media.images import Pixels, read_image
from boxsight.media.resize import shrink

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TILE, _GAP, _COLUMNS, _ROWS = 480, 6, 4, 3
_MOST_BARS, _MOST_DOTS = 25, 20_000
BLUE, ORANGE = "#2f6fed", "#e8590c"


def contact_sheet(split: Split) -> Pixels:
    """A dozen images with their labels: the rarest classes' first, and then a spread."""
    counts, table = split.counts(), split.table
    rarest = [label for label in np.argsort(counts, kind="stable") if counts[label]][: _COLUMNS * 2]
    chosen = [int(table.images[(table.labels == label).argmax()]) for label in rarest]
    chosen += np.random.default_rng(0).permutation(len(split))[: _COLUMNS * _ROWS].tolist()
    chosen = list(dict.fromkeys(chosen))[: _COLUMNS * _ROWS]
    step, columns = _TILE + _GAP, min(len(chosen), _COLUMNS)
    sheet = np.full((-(-len(chosen) // columns) * step, columns * step, 3), 32, np.uint8)
    for place, sample in enumerate(split[index] for index in chosen):
        try:
            tile = shrink(read_image(sample.path), _TILE).copy()
        except ImageError:  # the findings name it
            continue
        objects, scale = sample.objects, np.float32(tile.shape[1] / sample.width)
        points = None if objects.keypoints is None else objects.keypoints * np.r_[scale, scale, 1]
        draw_in_place(
            tile, replace(objects, boxes=objects.boxes * scale, keypoints=points), Style()
        )
        top, left = (
            (step - side) // 2 + at * step
            for side, at in zip(tile.shape, divmod(place, columns), strict=False)
        )
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet


def overview_chart(dataset: Dataset) -> "Figure":
    """Objects of each class, their shapes, and where in the image they lie."""
    figure, (bars, shapes, places) = new_figure(3)
    counts = np.array([split.counts() for split in dataset.splits.values()])
    shown = np.argsort(-counts.sum(0), kind="stable")[:_MOST_BARS][::-1]
    for number, name in enumerate(dataset.splits):
        left = counts[:number, shown].sum(0)
        bars.barh(range(len(shown)), counts[number, shown], left=left, label=name)
    names = [dataset.class_names[label][:24] for label in shown]
    bars.set_yticks(range(len(shown)), names, parse_math=False)
    commonest = f" (the commonest {_MOST_BARS})" if counts.shape[1] > _MOST_BARS else ""
    bars.set(title=f"Objects by class{commonest}")
    bars.legend(frameon=False, loc="lower right")

    _scatter_shapes(shapes, np.vstack([split.box_shapes() for split in dataset.splits.values()]))
    shapes.set(title="Box sizes")
    centers = np.vstack(
        [
            corners_to_center(split.table.boxes)[:, :2] / split.sizes[split.table.images]
            for split in dataset.splits.values()
        ]
    )
    places.hist2d(centers[:, 0], centers[:, 1], bins=24, range=[[0, 1], [0, 1]], cmap="Blues")
    places.set(title="Box centres", xlabel="across the image", ylabel="down the image", ylim=(1, 0))
    return figure


def anchor_chart(shapes: NDArray[np.float64], anchors: Anchors) -> "Figure":
    """The anchors among the boxes that they were fitted to, and drawn to scale."""
    from matplotlib.patches import Rectangle

    figure, (cloud, outlines) = new_figure(2)
    _scatter_shapes(cloud, shapes)
    cloud.scatter(
        anchors.shapes[:, 0],
        anchors.shapes[:, 1],
        s=70,
        marker="X",
        color=ORANGE,
        edgecolors="white",
    )
    cloud.set(title=f"Boxes and anchors: mean best IoU {anchors.mean_iou:.2f}")
    for width, height in anchors.shapes:
        outlines.add_patch(
            Rectangle((-width / 2, -height / 2), width, height, fill=False, color=ORANGE)
        )
    reach = anchors.shapes.max() * 0.55
    outlines.set(
        title="The anchors, in pixels", xlim=(-reach, reach), ylim=(-reach, reach), aspect=1
    )
    return figure


def new_figure(panels: int, side: float = 5) -> "tuple[Figure, list[Axes]]":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(side * panels, side), dpi=100, layout="constrained")
    axes = [figure.add_subplot(1, panels, number + 1) for number in range(panels)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _scatter_shapes(axis: "Axes", shapes: NDArray[np.float64]) -> None:
    dots = np.random.default_rng(0).permutation(shapes)[:_MOST_DOTS]
    opacity = float(np.clip(600 / max(len(dots), 1), 0.1, 0.8))
    axis.scatter(dots[:, 0], dots[:, 1], s=8, alpha=opacity, color=BLUE, linewidths=0)
    axis.set(xlabel="width in pixels", ylabel="height in pixels")
    if len(dots):
        axis.set(xscale="log", yscale="log")
        for side in (axis.xaxis, axis.yaxis):
            side.set_major_formatter("{x:g}")
            side.set_minor_formatter(lambda value, _: f"{value:g}" * (f"{value:.0e}"[0] in "25"))
