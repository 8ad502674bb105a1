"""`boxsight data`: check, convert, split, anchors and demo."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from cyclopts import App, Parameter

from boxsight.cli.datasets import Chosen, Given, GivenAsFlag, open_dataset, report_findings
from boxsight.cli.flags import as_flags
from boxsight.cli.tables import print_table
from boxsight.data.dataset import Dataset
from boxsight.data.demo import write_demo
from boxsight.data.findings import Kind
from boxsight.data.inspection import inspect_images
from boxsight.data.pictures import anchor_chart, contact_sheet, overview_chart
from boxsight.data.splitting import split_dataset
from boxsight.data.writer import Target, check_output, write_dataset
from boxsight.errors import DatasetError
from boxsight.geometry import kmeans_anchors
from boxsight.media.images import encode_image
from boxsight.runs.folder import Destination
from boxsight.settings import check_range
from boxsight.terminal import note, progress, say
from boxsight.wording import plural, quoted, sizes_as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

app = App(name="data", help="Check, convert and split datasets, and fit anchors to them.")

Output = Annotated[str, Parameter(help="A new or empty folder.")]
DestinationFlags: Any = as_flags(Destination, "Results", 1)

_COCO_SIZES = (32**2, 96**2)


@app.command
def check(
    dataset: Given = None,
    /,
    *,
    data: GivenAsFlag = None,
    format: Chosen = None,
    destination: DestinationFlags = None,
) -> int:
    """Count a dataset's objects, find what is wrong with it, and draw its labels."""
    labelled = open_dataset(dataset, data, format, open_every_image=True)
    with progress(_image_count(labelled), "images") as bar:
        inspect_images(labelled, bar.update)
    _print_counts(labelled)
    shapes = np.vstack([split.box_shapes() for split in labelled.splits.values()])
    sizes = np.bincount(np.searchsorted(_COCO_SIZES, shapes.prod(1), "right"), minlength=3).tolist()
    if len(shapes):
        median = "x".join(f"{side:.0f}" for side in np.median(shapes, 0))
        say(
            f"Box sizes: median {median} px; {sizes[0]:,} small (under 32 px), {sizes[1]:,} medium,"
            f" {sizes[2]:,} large (over 96 px)"
        )

    folder, findings = (destination or Destination()).make("check"), labelled.findings
    summary = {
        "format": labelled.format,
        "classes": labelled.class_names,
        "splits": {
            name: {"images": len(split), "objects": split.counts().tolist()}
            for name, split in labelled.splits.items()
        },
        "box_sizes": dict(zip(("small", "medium", "large"), sizes, strict=True)),
        "findings": {
            kind.name.lower(): {"count": findings.counts[kind], "places": findings.places[kind]}
            for kind in findings
        },
    }
    (folder / "check.json").write_text(json.dumps(summary, indent=2) + "\n")
    _save_chart(overview_chart(labelled), folder / "overview.png")
    for name, split in labelled.splits.items():
        (folder / f"labels_{name}.jpg").write_bytes(encode_image(contact_sheet(split), quality=88))
    status = report_findings(findings)
    if not list(findings):
        say("No problems found")
    say(f"Pictures and the full list are in {folder}")
    return status


@app.command
def convert(
    dataset: Given = None,
    /,
    *,
    to: Target,
    output: Output,
    data: GivenAsFlag = None,
    format: Chosen = None,
) -> int:
    """Copy a dataset into another format.

    Args:
        to: The format to write.
    """
    return _write(open_dataset(dataset, data, format, open_every_image=True), output, to)


@app.command
def split(
    dataset: Given = None,
    /,
    *,
    output: Output,
    ratios: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    seed: int = 0,
    to: Target | None = None,
    data: GivenAsFlag = None,
    format: Chosen = None,
) -> int:
    """Copy a dataset into new train, val and test splits, balanced by class.

    Args:
        ratios: The shares of train, val and test. By default, 0.8 0.1 0.1.
        seed: The same seed gives the same splits.
        to: The format to write. By default the dataset's own, or else coco.
    """
    labelled = open_dataset(dataset, data, format, open_every_image=True)
    check_output(labelled, output)
    with progress(_image_count(labelled), "images") as bar:
        dealt = split_dataset(labelled, ratios or (0.8, 0.1, 0.1), seed, bar.update)
    copies = sum(dealt.findings.forget(kind) for kind in (Kind.LEAKED, Kind.DUPLICATE_IMAGE))
    _print_counts(dealt)
    if copies:
        say(f"Duplicate images, kept in the same split as their originals: {copies:,}")
    own: Any = labelled.format if labelled.format in ("yolo", "voc") else "coco"
    return _write(dealt, output, to or own)


@app.command
def anchors(
    dataset: Given = None,
    /,
    *,
    count: int = 9,
    imgsz: Annotated[int, Parameter(alias=("--img", "--img-size"))] = 640,
    seed: int = 0,
    data: GivenAsFlag = None,
    format: Chosen = None,
    destination: DestinationFlags = None,
) -> int:
    """Fit anchor shapes to a dataset's training boxes, by k-means.

    Args:
        count: How many anchors. By default, 9.
        imgsz: The long side that images will be scaled to. By default, 640.
        seed: The same seed gives the same anchors.
    """
    check_range("count", count, 1, 100)
    check_range("imgsz", imgsz, 1, 100_000)
    labelled = open_dataset(dataset, data, format, open_every_image=False)
    source = labelled.splits.get("train") or next(iter(labelled.splits.values()))
    shapes = source.box_shapes(imgsz)
    try:
        fitted = kmeans_anchors(shapes, count, seed)
    except ValueError as error:
        raise DatasetError(f"{labelled.path}: {error}") from error
    folder = (destination or Destination()).make("anchors")
    rounded = fitted.shapes.round(1).tolist()
    summary = {"imgsz": imgsz, "anchors": rounded, "mean_iou": fitted.mean_iou}
    (folder / "anchors.json").write_text(json.dumps(summary) + "\n")
    _save_chart(anchor_chart(shapes, fitted), folder / "anchors.png")
    report_findings(labelled.findings)
    say(f"Anchors at {imgsz} px, from {source.name}: {sizes_as_text(rounded)}")
    say(f"Mean best IoU {fitted.mean_iou:.3f}. The plot is {folder / 'anchors.png'}")
    return 0


@app.command
def demo(output: Output, /, *, images: int = 240, seed: int = 0) -> None:
    """Write a small dataset of shapes, to try training on.

    Args:
        images: How many. By default, 240.
        seed: The same seed gives the same images.
    """
    for line in write_demo(output, images, seed).summary():
        say(line)
    say(f"Try: boxsight train {quoted(output)} --minutes 1")


def _image_count(dataset: Dataset) -> int:
    return sum(map(len, dataset.splits.values()))


def _print_counts(dataset: Dataset) -> None:
    splits = dataset.splits.values()
    by_class = zip(dataset.class_names, *(split.counts() for split in splits), strict=True)
    empty = [len(split) - len(np.unique(split.table.images)) for split in splits]
    rows = [*by_class, ("(images)", *map(len, splits)), ("(with no objects)", *empty)]
    print_table(
        ["Objects", *dataset.splits],
        [[name, *(f"{n:,}" for n in counts)] for name, *counts in rows],
    )
    say("")


def _write(dataset: Dataset, output: str, to: Target) -> int:
    lost = write_dataset(dataset, output, to)
    status = report_findings(dataset.findings)
    for what in lost:
        note(f"warning: {to} cannot hold {what}")
    say(f"Wrote {to} labels and {plural(_image_count(dataset), 'image')} to {output}")
    return status


def _save_chart(figure: "Figure", path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # of each character that the font lacks
        figure.savefig(path)
