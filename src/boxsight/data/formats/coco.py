"""COCO JSON: one file a split."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxsight.data.cleaning import check_sizes, clean_boxes
from boxsight.data.dataset import UNNAMED, Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.coco_annotations import Id, IdIndex, read_annotations
from boxsight.data.formats.documents import read_json
from boxsight.data.table import Table
from boxsight.data.text import fault
from boxsight.data.tree import Tree
from boxsight.objects import KeypointLayout

ClassKey = tuple[str, int]  # a name, and how many categories before it in its file had that name

# Reading a header takes longer than parsing all of an image's labels.
_TRUST_SIZES_ABOVE = 10_000


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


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
    annotations: msgspec.Raw = msgspec.Raw(b"[]")


def read_coco(
    files: Sequence[str], tree: Tree, findings: Findings, open_every_image: bool
) -> tuple[list[Split], KeypointLayout | None]:
    """A split for each file. Classes are joined by name, and each split keeps its own ids."""
    parts, spare_parents, found = zip(*(_read_file(path, tree) for path in files), strict=True)
    read = list(map(_without_first_class, parts) if all(spare_parents) else parts)
    keys = list(dict.fromkeys(key for split in read for key in _class_keys(split)))
    label_of = {key: label for label, key in enumerate(keys)}
    layouts = [layout for layout in found if layout]
    layout = max(layouts, key=lambda layout: len(layout.names), default=None)
    splits = []
    for split in read:
        own = _class_keys(split)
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
            missing = [path for path in split.paths if path not in tree.image_set]
            findings.add_many(Kind.MISSING_IMAGE, len(missing), missing)
        splits.append(clean_boxes(split, findings, keep_as_written=True))
    return splits, layout


def _read_file(path: str, tree: Tree) -> tuple[Split, bool, KeypointLayout | None]:
    """Its split, whether its first class is only an unused parent, and its keypoints."""
    document = read_json(path, _Document)
    images, categories = document.images, document.categories
    ids, class_ids = [image.id for image in images], tuple(c.id for c in categories)
    for key, listed in (("images", ids), ("categories", class_ids)):
        if len(set(listed)) < len(listed):
            raise fault(path, None, f"two {key} have the id {Counter(listed).most_common(1)[0][0]}")
    table = read_annotations(path, document.annotations, IdIndex(ids), IdIndex(class_ids))
    del document  # and with it the file's bytes
    name = tree.split_of_file(path)
    paths = _find_images([image.file_name for image in images], path, name, tree)
    stated = np.array([[i.width for i in images], [i.height for i in images]], np.float64).T
    sound = ((stated >= 1) & (stated < 2**31)).all(1, keepdims=True)
    sizes = np.where(sound, stated, 0).astype(np.int64)
    points = table.keypoints
    layout = None if points is None else _layout(categories, points.shape[1])
    names = tuple(str(category.name).strip() for category in categories)
    split = Split(name, paths, ids, sizes, table, names, class_ids)
    return split, _starts_with_a_parent(categories) and bool(table.labels.all()), layout


def _without_first_class(split: Split) -> Split:
    table = replace(split.table, labels=split.table.labels - 1)
    return replace(
        split, table=table, class_names=split.class_names[1:], class_ids=split.class_ids[1:]
    )


def _class_keys(split: Split) -> list[ClassKey]:
    seen, keys = Counter[str](), []
    for name in split.class_names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _starts_with_a_parent(categories: list[_Category]) -> bool:
    """Roboflow lists first a category that has no objects, as the parent of the real ones."""
    if len(categories) < 2 or categories[0].supercategory != "none":
        return False
    return all(other.supercategory == categories[0].name for other in categories[1:])


def _find_images(names: list[str], path: str, split: str, tree: Tree) -> list[str]:
    """Nearly always all lie under one folder, so the last one found is tried first."""
    paths, present, prefix = [], tree.image_set, None
    first = os.sep + names[0] if names else "\0"
    homes = [image for image in tree.images if image.endswith(first)]
    if len(homes) == 1 and tree.split_of_folder(homes[0]) in (split, UNNAMED):
        prefix = homes[0].removesuffix(names[0])  # which saves indexing every image by its stem
    for name in names:
        if prefix is None or (image := prefix + name) not in present:
            guess = os.path.join(os.path.dirname(path), name)
            image = (found := tree.find_image(name, path, split)) or guess
            prefix = image.removesuffix(name) if found and found.endswith(os.sep + name) else None
        paths.append(image)
    return paths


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
