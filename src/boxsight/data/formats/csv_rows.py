"""CSV and its relatives: one row a box."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from boxsight.data.class_lists import listed_classes
from boxsight.data.dataset import Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.csv_columns import Columns, Form, find_columns
from boxsight.data.records import Box, Record, assemble, backgrounds
from boxsight.data.text import fault, is_true, number, read_text, stated_size
from boxsight.data.tree import Tree, split_in
from boxsight.errors import ImageError
from boxsight.geometry import center_to_corners
from boxsight.media.images import read_header

_SPILL = 1.05  # how far over its image's edge a real box may be drawn
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def read_csv(files: Sequence[str], tree: Tree, findings: Findings) -> list[Split]:
    records = [record for path in files for record in _read_file(path, tree, findings)]
    unlabelled = backgrounds(records, tree)
    if len(tree.files("csv", "tsv")) > len(files):  # they may be another table's, such as test.csv
        findings.add_many(Kind.UNLISTED_IMAGE, len(unlabelled), (one.path for one in unlabelled))
        unlabelled = []
    return assemble(records + unlabelled, listed_classes(tree), findings)


def _read_file(path: str, tree: Tree, findings: Findings) -> list[Record]:
    lines = read_text(path).splitlines(keepends=True)
    if not (columns := find_columns(lines)):
        wanted = "filename, class, xmin, ymin, xmax, ymax"
        raise fault(path, None, f"no header names an image and a box, such as: {wanted}")
    if "class" not in columns.places:
        findings.add(Kind.NO_CLASS_COLUMN, path)
    records: dict[tuple[str, str], Record] = {}
    by_image: dict[tuple[str, str], Record] = {}  # one image may be spelt in two ways
    owners, boxes = [], []
    for line, row in _rows(path, lines, columns):
        try:
            if not (name := row["image"]):
                raise ValueError("the image's name is missing")
            split = split_in(row.get("split", "")) or tree.split_of_file(path)
            if (name, split) not in records:
                image = tree.find_image(name, path, split) or os.path.join(
                    os.path.dirname(path), name
                )
                size = stated_size(row.get("image width"), row.get("image height"))
                records[name, split] = by_image.setdefault(
                    (image, split), Record(image, split, size)
                )
            if any(row[column].strip("[]") for column in columns.box):  # else a background image
                boxes.append(_box(row, columns))
                owners.append(records[name, split])
        except ValueError as error:
            raise fault(path, line, str(error)) from error
    if boxes:
        corners = _corners(path, np.array([box.corners for box in boxes]), owners, columns.form)
        for owner, box, own in zip(owners, boxes, corners.tolist(), strict=True):
            owner.boxes.append(box._replace(corners=own))
    return list(by_image.values())


def _rows(path: str, lines: list[str], columns: Columns) -> Iterator[tuple[int, dict[str, str]]]:
    reader = csv.reader(
        lines[columns.first_line :], delimiter=columns.separator, skipinitialspace=True
    )
    header = lines[columns.first_line - 1].strip() if columns.first_line else None
    needed = 1 + max(columns.places[name] for name in ("image", *columns.box))
    try:
        for cells in reader:
            line = reader.line_num + columns.first_line
            # Blank rows, and the header again where files were joined.
            if not "".join(cells).strip() or lines[line - 1].strip() == header:
                continue
            if len(cells) < needed or "".join(cells[columns.width :]).strip():
                raise fault(path, line, f"it has {len(cells)} cells, not {columns.width}")
            cells += [""] * (columns.width - len(cells))
            yield line, {name: cells[place].strip() for name, place in columns.places.items()}
    except csv.Error as error:
        raise fault(path, reader.line_num + columns.first_line, str(error)) from error


def _box(row: dict[str, str], columns: Columns) -> Box:
    if columns.form == "one cell":
        texts = re.split(r"[\s,;]+", row["bbox"].strip("[]() "))
        if len(texts) != 4:
            raise ValueError(f"the box {row['bbox']!r} is not four numbers")
        values = [number(text, "a box's side") for text in texts]
    else:
        values = [number(row[name], name) for name in columns.box]
        if len(grouped := [row[n] for n in columns.box if "," in row[n]]) and all(
            map(_THOUSANDS.fullmatch, grouped)
        ):
            plain = [row[name] for name in columns.box if "," not in row[name]]
            if plain and columns.separator == ",":
                raise ValueError(f"the comma in {grouped[0]!r} could mark thousands or decimals")
    if not (name := row.get("class", "object")):
        raise ValueError("the class is missing")
    return Box(name, values, is_true(row.get("crowd")), is_true(row.get("difficult")))


def _corners(
    path: str, values: NDArray[np.float64], owners: list[Record], form: Form
) -> NDArray[np.float64]:
    """Pixel corners. Whether values are fractions is decided for the file, never row by row."""
    if values.max() <= _SPILL and (values % 1).any():
        sizes = _sizes(owners)
        if not sizes.all():
            absent = owners[int(sizes.all(1).argmin())].path
            raise fault(
                path, None, f"its boxes are fractions of images, and {absent} cannot be read"
            )
        values = (values * sizes).round(6)
    if form == "one cell":
        form = _guess_form(path, values, _sizes(owners))
    if form == "corner and size":
        return np.hstack([values[:, :2], values[:, :2] + values[:, 2:]])
    return center_to_corners(values) if form == "center and size" else values


def _sizes(owners: list[Record]) -> NDArray[np.int64]:
    """Each box's image's width, height, width, height; zeros where it is not known."""
    known = {owner.path: owner.size for owner in owners}
    for path in known:
        with suppress(ImageError):
            known[path] = read_header(path)[1::-1]
    return np.tile([known[owner.path] for owner in owners], 2)


def _guess_form(path: str, values: NDArray[np.float64], sizes: NDArray[np.int64]) -> Form:
    """A lone `bbox` column does not say what it holds, but usually only one reading fits."""
    if (values[:, 2:] <= values[:, :2]).any(1).mean() > 0.1:
        return "corner and size"
    overflows = (values[:, :2] + values[:, 2:] > sizes[:, :2] * _SPILL).any(1) & sizes.all(1)
    if overflows.mean() > 0.1:
        return "corners"
    cause = "its bbox column could be x1, y1, x2, y2 or x, y, width, height"
    raise fault(path, None, f"{cause}; give the four values columns of their own")
