"""CVAT's XML, for images and for video."""

import math
import os
import re
from collections.abc import Sequence
from itertools import product

from boxsight.data.dataset import Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.markup import Element, read_xml, text_of
from boxsight.data.records import Box, Record, assemble, bounding_box
from boxsight.data.text import fault, is_true, number, stated_size
from boxsight.data.tree import Tree, split_in, stem_of

_FRAME = re.compile(r"frame_?(\d+)", re.IGNORECASE)


def read_cvat(files: Sequence[str], tree: Tree, findings: Findings) -> list[Split]:
    records, declared = [], []
    for path in files:
        root = read_xml(path)
        declared += [text_of(label, "name") for label in root.iterfind("meta/*/labels/label")]
        records += _images(path, root, tree, findings)
        if root.find("track") is not None:
            records += _frames(path, root, tree, findings)
    return assemble(records, declared, findings)


def _images(path: str, root: Element, tree: Tree, findings: Findings) -> list[Record]:
    records = []
    for image in root.iterfind("image"):
        if not (name := image.get("name")):
            raise fault(path, image.sourceline, "an image has no name")
        subset = image.get("subset") or ""
        split = split_in(subset) or tree.split_of_file(path)
        found = tree.find_image(f"{subset}/{name}", path, split)
        size = stated_size(image.get("width"), image.get("height"))
        boxes = [_box(path, shape, shape.get("label"), findings) for shape in image.iterfind("*")]
        own_id = int(text) if (text := image.get("id", "")).isdecimal() else None
        where = found or os.path.join(os.path.dirname(path), name)
        records.append(Record(where, split, size, list(filter(None, boxes)), own_id))
    return records


def _frames(path: str, root: Element, tree: Tree, findings: Findings) -> list[Record]:
    """A record for each frame that was saved as `frame_000123`, or that has a box."""
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise fault(path, None, "its tracks are of several videos; export each task by itself")
    folder, split = os.path.dirname(path), tree.split_of_file(path)
    size = stated_size(*(text_of(root, f".//original_size/{tag}") for tag in ("width", "height")))
    records = {
        int(match[1]): Record(image, split, size, id=int(match[1]))
        for image in tree.images
        if image.startswith(os.path.join(folder, ""))
        and (match := _FRAME.fullmatch(stem_of(image)))
    }
    for track in root.iterfind("track"):
        for shape in track.iterfind("*"):
            # A track's last shape marks where the object has left.
            if is_true(shape.get("outside")) or not (
                box := _box(path, shape, track.get("label"), findings)
            ):
                continue
            if not (text := shape.get("frame", "")).isdecimal():
                raise fault(path, shape.sourceline, "a shape in a track has no frame number")
            absent = os.path.join(folder, "images", f"frame_{int(text):06}.PNG")
            records.setdefault(int(text), Record(absent, split, size, id=int(text))).boxes.append(
                box
            )
    return list(records.values())


def _box(path: str, shape: Element, label: str | None, findings: Findings) -> Box | None:
    def values(*names: str) -> list[float]:
        return [number(shape.get(name), name) for name in names]

    try:
        angle = math.radians(number(shape.get("rotation", 0), "rotation"))
        if shape.tag == "box":
            corners = _turned(values("xtl", "ytl", "xbr", "ybr"), angle)
        elif shape.tag == "polygon":
            pairs = (pair.partition(",") for pair in shape.get("points", "").strip("; ").split(";"))
            corners = bounding_box([(number(x, "x"), number(y, "y")) for x, _, y in pairs])
        elif shape.tag == "ellipse":
            x, y, across, down = values("cx", "cy", "rx", "ry")
            cos, sin = math.cos(angle), math.sin(angle)
            across, down = (
                math.hypot(across * cos, down * sin),
                math.hypot(across * sin, down * cos),
            )
            corners = x - across, y - down, x + across, y + down
        elif shape.tag == "mask":
            left, top, width, height = values("left", "top", "width", "height")
            corners = left, top, left + width, top + height
        else:
            findings.add(Kind.NOT_A_BOX, f"{path} line {shape.sourceline}: {shape.tag}")
            return None
        if not label:
            raise ValueError("a shape has no label")
    except ValueError as error:
        raise fault(path, shape.sourceline, str(error)) from error
    flags = {a.get("name", "").lower() for a in shape.iterfind("attribute") if is_true(a.text)}
    return Box(label.strip(), corners, bool(flags & {"iscrowd", "is_crowd"}), "difficult" in flags)


def _turned(corners: list[float], angle: float) -> tuple[float, ...]:
    """The upright box around one that is rotated about its centre."""
    x1, y1, x2, y2 = corners
    if not angle:
        return x1, y1, x2, y2
    center = complex(x1 + x2, y1 + y2) / 2
    turn = complex(math.cos(angle), math.sin(angle))
    points = (center + (complex(x, y) - center) * turn for x, y in product((x1, x2), (y1, y2)))
    return bounding_box([(point.real, point.imag) for point in points])
