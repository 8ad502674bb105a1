"""One reader for every dataset."""

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import get_args

from boxsight.data.dataset import SPLIT_ORDER, Dataset, Split, join_splits
from boxsight.data.discovery import Format, Labels, discover, identify
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.coco import read_coco
from boxsight.data.formats.csv_rows import read_csv
from boxsight.data.formats.cvat import read_cvat
from boxsight.data.formats.labelme import read_labelme
from boxsight.data.formats.voc import read_voc
from boxsight.data.formats.yolo import read_yolo
from boxsight.data.text import fault
from boxsight.data.tree import Tree
from boxsight.errors import SettingsError
from boxsight.objects import KeypointLayout

_LABEL_FOLDERS = ("annotations", "annotation", "labels")


def read_dataset(
    path: str | os.PathLike[str], format: Format | None = None, *, open_every_image: bool = False
) -> Dataset:
    """Read a dataset's folder or its main file, in whatever format and splits it has.

    `format` chooses among several sets of labels in one folder. A COCO file of over 10,000 images
    is believed about their sizes, unless `open_every_image`. Nothing is written, and nothing is
    cached.
    """
    if format not in (None, *get_args(Format)):
        raise SettingsError(f"format must be one of {', '.join(get_args(Format))}, not {format!r}")
    given = os.path.normpath(os.path.expanduser(path))
    if not os.path.exists(given):
        raise fault(given, None, "no such file or folder")
    findings = Findings()
    if os.path.isdir(given):
        tree = Tree(given)
        if not tree.images and os.path.basename(os.path.abspath(given)).lower() in _LABEL_FOLDERS:
            tree = Tree(os.path.normpath(os.path.join(given, os.pardir)))
        labels = _choose(discover(tree), format, tree, findings)
    else:
        labels = identify(given)
        tree = Tree(_root_above(given))
    parts, keypoints = _read(labels, tree, findings, os.path.isdir(given), open_every_image)
    splits = _named_splits(parts, labels)
    if not splits:
        problems = [findings.describe(kind) for kind in findings if kind.serious]
        raise fault(given, None, ". ".join(["no usable images were found", *problems]))
    return Dataset(Path(given), labels.format, splits, keypoints, findings)


def _root_above(file: str) -> str:
    """The folder to look for images in. A folder of labels has its images beside it, not in it."""
    folder = os.path.dirname(file) or "."
    names = os.path.abspath(folder).lower().split(os.sep)
    levels = next((n for n in (1, 2) if len(names) > n and names[-n] in _LABEL_FOLDERS), 0)
    return os.path.normpath(os.path.join(folder, *[os.pardir] * levels))


def _choose(found: list[Labels], wanted: Format | None, tree: Tree, findings: Findings) -> Labels:
    fitting = [labels for labels in found if wanted in (None, labels.format)]
    if fitting:
        others = [str(labels) for labels in found[1:]] if wanted is None else []
        findings.add_many(Kind.OTHER_LABELS, len(others), others)
        return fitting[0]
    if wanted in (None, "yolo") and tree.images:
        if tables := tree.files("csv", "tsv"):  # its reader can say what the header lacks
            return Labels("csv", tables[:1])
        return Labels("yolo", [])  # the labels may lie beside this folder
    kinds = wanted or "YOLO, COCO, Pascal VOC, LabelMe, CVAT or CSV"
    raise fault(tree.root, None, f"no images with {kinds} labels were found in it or below it")


def _read(
    labels: Labels, tree: Tree, findings: Findings, whole_folder: bool, open_every_image: bool
) -> tuple[list[Split], KeypointLayout | None]:
    match labels.format:
        case "yolo":
            return read_yolo(next(iter(labels.files), None), tree, findings)
        case "coco":
            return read_coco(labels.files, tree, findings, open_every_image)
        case "csv":
            return read_csv(labels.files, tree, findings), None
        case "cvat":
            return read_cvat(labels.files, tree, findings), None
        case name:
            read = read_voc if name == "voc" else read_labelme
            return read(labels.files, tree, findings, whole_folder), None


def _named_splits(parts: list[Split], labels: Labels) -> dict[str, Split]:
    groups = defaultdict(list)
    for part in filter(len, parts):
        groups[part.name].append(part)
    # `trainval` usually repeats train and val. Whatever else it has is for training.
    repeated = [part for name in ("train", "val") for part in groups.get(name, [])]
    for both in groups.pop("trainval", []):
        known = {os.path.basename(path) for part in repeated for path in part.paths}
        if own := [at for at, path in enumerate(both.paths) if os.path.basename(path) not in known]:
            groups["train"].append(both.subset(own))
    splits = {}
    for name in sorted(groups, key=lambda name: (*SPLIT_ORDER, name).index(name)):
        only, *more = groups[name]
        split = splits[name] = (
            join_splits(name, groups[name]) if more or only.name != name else only
        )
        if len(labels.files) > 1 and len(set(split.paths)) < len(split):
            twice = Counter(split.paths).most_common(1)[0][0]
            example = ", ".join(labels.files[:3]) if len(labels.files) < 10 else "the one to read"
            raise fault(twice, None, f"more than one file labels it; give just one ({example})")
    return splits
