"""LabelMe: one JSON file an image."""

import math
import os
from collections.abc import Sequence

import msgspec

from boxsight.data.class_lists import listed_classes
from boxsight.data.dataset import Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.documents import item_fault, read_json
from boxsight.data.records import Box, Record, assemble, backgrounds, bounding_box
from boxsight.data.text import stated_size
from boxsight.data.tree import Tree, is_image, stem_of

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    difficult: bool | None = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape] | None = None
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def read_labelme(
    files: Sequence[str], tree: Tree, findings: Findings, whole_folder: bool
) -> list[Split]:
    records = []
    for path in files:
        document = read_json(path, _Document)
        if document.shapes is None:
            continue
        split, stated = tree.split_of_folder(path), document.image_path or ""
        own = stem_of(path) + (os.path.splitext(stated)[1] if is_image(stated) else ".jpg")
        image = tree.find_image(own, path, split) or tree.find_image(stated, path, split)
        size = stated_size(document.image_width, document.image_height)
        record = Record(image or os.path.join(os.path.dirname(path), own), split, size)
        for index, shape in enumerate(document.shapes):
            kind = (shape.shape_type or "polygon").lower()
            if kind in _WITHOUT_AREA:
                findings.add(Kind.NOT_A_BOX, f"{path}: a {kind}")
                continue
            if len(shape.points) < 2 or not math.isfinite(sum(map(sum, shape.points))):
                raise item_fault(path, "shapes", index, f"a {kind} needs two points or more")
            corners = _circle(*shape.points[:2]) if kind == "circle" else bounding_box(shape.points)
            record.boxes.append(
                Box(str(shape.label).strip(), corners, False, bool(shape.difficult))
            )
        records.append(record)
    unlabelled = backgrounds(records, tree) if whole_folder else []
    return assemble(records + unlabelled, listed_classes(tree), findings)


def _circle(center: tuple[float, float], rim: tuple[float, float]) -> tuple[float, ...]:
    (x, y), radius = center, math.dist(center, rim)
    return x - radius, y - radius, x + radius, y + radius
