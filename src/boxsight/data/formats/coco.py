"""COCO JSON: one file a split."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxsight.data.cleaning import check_sizes, clean_boxes
from boxsight.data.dataset import KeypointLayout, Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.documents import item_fault, read_json
from boxsight.data.records import bounding_box
from boxsight.data.table import Table
from boxsight.data.text import fault, stated_size
from boxsight.data.tree import Tree

Id = int | str
ClassKey = tuple[str, int]  # a name, and how many categories before it in its file had that name

# Reading a header takes longer than parsing all of an image's labels.
_TRUST_SIZES_ABOVE = 10_000


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | None = None
    difficult: bool | None = None
    keypoints: tuple[float, ...] | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: Any = None
    keypoints: list[str | int] | None = None
    skeleton: list[tuple[int, int]] | None = None
    flip_idx: list[int] | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


class _Outline(msgspec.Struct):
    segmentation: Any = None


class _Outlines(msgspec.Struct):
    annotations: list[_Outline]


def read_coco(
    files: Sequence[str], tree: Tree, findings: Findings, open_every_image: bool
) -> tuple[list[Split], KeypointLayout | None]:
    """A split for each file. Classes are joined by name, and each split keeps its own ids."""
    read = [_read_file(path, tree) for path in files]
    keys = list(dict.fromkeys(key for _, own, _ in read for key in own))
    label_of = {key: label for label, key in enumerate(keys)}
    layouts = [layout for *_, layout in read if layout]
    layout = max(layouts, key=lambda layout: len(layout.names), default=None)
    splits = []
    for split, own, _ in read:
        relabel = np.array([label_of[key] for key in own], np.int64)
        points = _padded(split.table, len(layout.names)) if layout else None
        table = replace(split.table, labels=relabel[split.table.labels], keypoints=points)
        ids = dict(zip(own, split.class_ids, strict=True))
        unused = iter(
            range(1 + max((i for i in ids.values() if isinstance(i, int)), default=0), 2**63)
        )
        class_ids = tuple(ids[key] if key in ids else next(unused) for key in keys)
        split = replace(
            split, table=table, class_names=tuple(name for name, _ in keys), class_ids=class_ids
        )
        if open_every_image or len(split) <= _TRUST_SIZES_ABOVE or not split.sizes.all():
            split = check_sizes(split, findings)
        else:
            present = set(tree.images)
            missing = [path for path in split.paths if path not in present]
            findings.add_many(Kind.MISSING_IMAGE, len(missing), missing)
        splits.append(clean_boxes(split, findings, keep_as_written=True))
    return splits, layout


def places_of(wanted: list[Id], ids: Sequence[Id]) -> NDArray[np.int64]:
    """Where each of `wanted` is in `ids`, or -1. The number 7 and the text "7" are one id."""
    place_of: dict[Id, int] = {str(known): place for place, known in enumerate(ids)}
    place_of |= {int(text): at for text, at in place_of.items() if str(text).isdecimal()}
    place_of |= {known: place for place, known in enumerate(ids)}
    return np.array([place_of.get(item, -1) for item in wanted], np.int64)


def _read_file(path: str, tree: Tree) -> tuple[Split, list[ClassKey], KeypointLayout | None]:
    document = read_json(path, _Document)
    images, annotations = document.images, document.annotations
    category_ids = [annotation.category_id for annotation in annotations]
    categories = _real_categories(document.categories, set(category_ids))
    ids, class_ids = [image.id for image in images], tuple(c.id for c in categories)
    for key, listed in (("images", ids), ("categories", class_ids)):
        if len(set(listed)) < len(listed):
            raise fault(path, None, f"two {key} have the id {Counter(listed).most_common(1)[0][0]}")
    owners = places_of([annotation.image_id for annotation in annotations], ids)
    labels = places_of(category_ids, class_ids)
    for field, places in (("image_id", owners), ("category_id", labels)):
        for index in np.flatnonzero(places < 0)[:1].tolist():
            cause = f"{field} {getattr(annotations[index], field)!r} is not listed in the file"
            raise item_fault(path, "annotations", index, cause)

    points = _keypoints(path, annotations)
    table = Table.of(
        owners,
        _boxes(path, annotations),
        labels,
        crowd=[annotation.iscrowd for annotation in annotations],
        difficult=[annotation.difficult for annotation in annotations],
        areas=[annotation.area for annotation in annotations],
        keypoints=points,
    )
    name, folder = tree.split_of_file(path), os.path.dirname(path)
    paths = [
        tree.find_image(image.file_name, path, name) or os.path.join(folder, image.file_name)
        for image in images
    ]
    sizes = np.array([stated_size(i.width, i.height) for i in images], np.int64).reshape(-1, 2)
    seen, keys = Counter[str](), []
    for category in categories:
        keys.append((str(category.name), seen[str(category.name)]))
        seen[str(category.name)] += 1
    layout = None if points is None else _layout(categories, points.shape[1])
    return Split(name, paths, ids, sizes, table, (), class_ids), keys, layout


def _real_categories(categories: list[_Category], used: set[Id]) -> list[_Category]:
    """Without the unused parent of all the others, which Roboflow lists first."""
    if len(categories) < 2:
        return categories
    first, *others = categories
    is_parent = all(other.supercategory == first.name for other in others)
    return (
        others
        if is_parent and first.supercategory == "none" and first.id not in used
        else categories
    )


def _boxes(path: str, annotations: list[_Annotation]) -> NDArray[np.float64]:
    listed: list[Any] = [annotation.bbox or () for annotation in annotations]
    if set(map(len, listed)) - {4}:
        outlines = read_json(path, _Outlines).annotations
        for index in (index for index, box in enumerate(listed) if len(box) != 4):
            try:
                if listed[index]:
                    raise ValueError
                flat = np.concatenate(outlines[index].segmentation).astype(float)
                x1, y1, x2, y2 = bounding_box(flat.reshape(-1, 2).tolist())
            except (ValueError, TypeError, KeyError):
                cause = "an annotation needs a bbox of four numbers, or a polygon"
                raise item_fault(path, "annotations", index, cause) from None
            listed[index] = x1, y1, x2 - x1, y2 - y1
    boxes = np.fromiter(chain.from_iterable(listed), np.float64, 4 * len(listed)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    if not np.isfinite(boxes).all():
        index = int(np.isfinite(boxes).all(1).argmin())
        raise item_fault(path, "annotations", index, "its bbox is not finite")
    return boxes


def _keypoints(path: str, annotations: list[_Annotation]) -> NDArray[np.float64] | None:
    given = {index: a.keypoints for index, a in enumerate(annotations) if a.keypoints}
    if not given:
        return None
    points = np.zeros((len(annotations), max(map(len, given.values()))))
    for index, values in given.items():
        if len(values) % 3:
            raise item_fault(path, "annotations", index, "keypoints must come as x, y, visibility")
        points[index, : len(values)] = values
    return points.reshape(len(annotations), -1, 3)


def _padded(table: Table, count: int) -> NDArray[np.float64]:
    points = np.zeros((len(table), 0, 3)) if table.keypoints is None else table.keypoints
    return np.pad(points, ((0, 0), (0, count - points.shape[1]), (0, 0)))


def _layout(categories: list[_Category], count: int) -> KeypointLayout:
    category = next((c for c in categories if len(c.keypoints or ()) == count), None)
    if category is None:
        return KeypointLayout(tuple(map(str, range(count))))
    names = [str(name) for name in category.keypoints or ()]
    swap = {"left": "right", "right": "left"}
    folded = [name.lower() for name in names]
    mirrored = [re.sub("left|right", lambda side: swap[side[0]], name) for name in folded]
    flip = category.flip_idx
    if flip is None and mirrored != folded and set(mirrored) == set(folded):
        flip = [folded.index(name) for name in mirrored]
    skeleton = tuple((a - 1, b - 1) for a, b in category.skeleton or ())
    return KeypointLayout(tuple(names), tuple(flip) if flip else None, skeleton)
