"""YOLO: one text file an image, with boxes as fractions."""

import os
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from boxsight.data.cleaning import check_sizes, clean_boxes
from boxsight.data.dataset import UNNAMED, Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.yolo_layout import find_layout
from boxsight.data.formats.yolo_rows import Rows
from boxsight.data.records import stem_ids
from boxsight.data.text import fault
from boxsight.data.tree import Tree, closest, index_by_stem, stem_of
from boxsight.naming import fold
from boxsight.objects import KeypointLayout

_IMAGE_FOLDERS = ("images", "jpegimages")
_NOT_LABELS = ("classes", "labels", "readme", "license", "train", "val", "valid", "test")


def read_yolo(
    main: str | None, tree: Tree, findings: Findings
) -> tuple[list[Split], KeypointLayout | None]:
    """`main` is data.yaml or Darknet's `.data` file, if there is one."""
    layout = find_layout(main, tree, findings)
    finder = _LabelFinder(tree, anywhere=not layout.declared)
    rows = {}
    for name, images in layout.splits.items():
        own = Rows(layout.names)
        for index, image in enumerate(images):
            if path := finder.find(image):
                own.read(path, index)
        # Test images often come with no labels. So may a folder that was never named a split.
        if own.files or name == "test":
            rows[name] = own
        elif images and (layout.declared or name != UNNAMED or len(layout.splits) == 1):
            if not os.path.exists(images[0]):
                raise fault(main or tree.root, None, f"its images are missing, such as {images[0]}")
            looked = " or ".join(finder.folders(os.path.dirname(images[0])))
            raise fault(
                main or tree.root,
                None,
                f"no labels were found for images such as {images[0]}; looked in {looked}",
            )
        else:
            findings.add_many(Kind.UNLISTED_IMAGE, len(images), images)
    if not any(own.files for own in rows.values()):
        raise fault(main or tree.root, None, "no images with YOLO labels were found")
    for folder, strays in finder.unlabelled_folders(
        {name: layout.splits[name] for name in rows}
    ).items():
        if strays:
            looked = " or ".join(finder.folders(folder))
            raise fault(strays[0], None, f"it is not where the labels of {folder} belong: {looked}")
        findings.add(Kind.UNLABELLED_FOLDER, folder)
    orphans = finder.unclaimed()
    findings.add_many(Kind.ORPHAN_LABELS, len(orphans), orphans)

    shape = (
        layout.keypoint_shape or max(rows.values(), key=lambda r: len(r.lengths)).guess_keypoints()
    )
    tables = {name: own.table(shape) for name, own in rows.items()}
    count = 1 + max(table.labels.max(initial=-1) for table in tables.values())
    names = tuple(layout.names or map(str, range(count)))
    splits = []
    for name, table in tables.items():
        paths = layout.splits[name]
        unknown = np.zeros((len(paths), 2), np.int64)
        split = Split(name, paths, stem_ids(paths), unknown, table, names, tuple(range(len(names))))
        splits.append(clean_boxes(_in_pixels(check_sizes(split, findings)), findings))
    unnamed = KeypointLayout(tuple(map(str, range(shape[0])))) if shape else None
    return splits, layout.keypoints or unnamed


def _in_pixels(split: Split) -> Split:
    table, sizes = split.table, split.sizes[split.table.images]
    points = table.keypoints
    if points is not None:
        points = np.dstack([(points[..., :2] * sizes[:, None]).round(6), points[..., 2]])
    boxes = (table.boxes * np.tile(sizes, 2)).round(6)
    return replace(split, table=replace(table, boxes=boxes, keypoints=points))


class _LabelFinder:
    """Finds an image's label file. Each folder is listed once, and no file is probed for."""

    def __init__(self, tree: Tree, anywhere: bool) -> None:
        self._tree, self._anywhere = tree, anywhere
        self._labels: dict[str, dict[str, str]] = {}
        self._claimed: set[str] = set()
        self._labelled_folders: set[str] = set()

    @staticmethod
    def folders(image_folder: str) -> list[str]:
        """Where its labels belong: the last `images` in its path as `labels`, or beside it."""
        beside = [image_folder or "."]
        for spelling in (image_folder, os.path.abspath(image_folder)):
            parts = spelling.split(os.sep)
            for at in reversed(range(len(parts))):
                if parts[at].lower() in _IMAGE_FOLDERS:
                    word = "Labels" if parts[at] == "Images" else "labels"
                    above = os.sep.join([*parts[:at], ""])
                    word = word if os.path.isdir(above + word) else "labels"
                    return [os.sep.join([*parts[:at], word, *parts[at + 1 :]]), *beside]
        return beside

    def find(self, image: str) -> str | None:
        folder, stem = image.rpartition(os.sep)[0], stem_of(image)
        if folder not in self._labels:
            self._labels[folder] = self._list(folder)
        labels = self._labels[folder]
        path = labels.get(stem) or labels.get(fold(stem))
        if not labels and self._anywhere:
            split = self._tree.split_of_folder(image)
            candidates = [
                p
                for p in self._by_stem.get(fold(stem), [])
                if self._tree.split_of_folder(p) == split
            ]
            path = closest(candidates, [f"{stem}.txt"], image, split)
        if path:
            self._claimed.add(path)
            self._labelled_folders.add(folder)
        return path

    def unlabelled_folders(self, splits: dict[str, list[str]]) -> dict[str, list[str]]:
        """The folders in which no image has labels, each with files that may have been meant."""
        strays: dict[str, list[str]] = {}
        for image in chain.from_iterable(splits.values()):
            if (folder := image.rpartition(os.sep)[0]) not in self._labelled_folders:
                named_alike = self._by_stem.get(fold(stem_of(image)), [])
                strays.setdefault(folder, []).extend(
                    p for p in named_alike if p not in self._claimed
                )
        return strays

    def unclaimed(self) -> list[str]:
        seen = {path for labels in self._labels.values() for path in labels.values()}
        left = filter(_may_be_labels, seen - self._claimed)
        # An image that no split lists is not missing.
        return sorted(path for path in left if not self._tree.has_image(stem_of(path)))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return index_by_stem(self._tree.files("txt"))

    def _list(self, image_folder: str) -> dict[str, str]:
        for folder in filter(os.path.isdir, self.folders(image_folder)):
            names = (
                name
                for name in os.listdir(folder)
                if name[0] != "." and name[-4:].lower() == ".txt"
            )
            labels = {name[:-4]: os.path.join(folder, name) for name in names}
            if any(map(_may_be_labels, labels.values())):
                return {fold(stem): path for stem, path in labels.items()} | labels
        return {}


def _may_be_labels(path: str) -> bool:
    return stem_of(path).lower().partition(".")[0] not in _NOT_LABELS
