"""Pascal VOC: one XML file an image. Coordinates are taken as written, with no shift."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from boxsight.data.class_lists import listed_classes
from boxsight.data.dataset import SPLIT_ORDER, Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.markup import Element, read_xml, text_of
from boxsight.data.records import Box, Record, assemble, backgrounds, bounding_box
from boxsight.data.text import fault, is_true, number, read_lines, stated_size
from boxsight.data.tree import Tree, is_image, split_in, stem_of
from boxsight.naming import fold

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LIST_NAMES = ("train", "val", "valid", "validation", "test", "trainval")


def read_voc(
    files: Sequence[str], tree: Tree, findings: Findings, whole_folder: bool
) -> list[Split]:
    records = []
    for path in files:
        root = read_xml(path)
        if root.tag != "annotation":
            continue
        split, stated = tree.split_of_folder(path), text_of(root, "filename")
        # The XML file's own name decides, since files are renamed and `filename` is left behind.
        name = stem_of(path) + (os.path.splitext(stated)[1] if is_image(stated) else ".jpg")
        image = tree.find_image(name, path, split) or os.path.join(os.path.dirname(path), name)
        size = stated_size(text_of(root, "size/width"), text_of(root, "size/height"))
        records.append(Record(image, split, size, [_box(path, o) for o in root.iterfind("object")]))
    if not whole_folder:
        return assemble(records, listed_classes(tree), findings)
    unlabelled = backgrounds(records, tree)
    listed = _by_image_sets(records, unlabelled, tree, findings)
    return assemble(listed or records + unlabelled, listed_classes(tree), findings)


def _box(path: str, item: Element) -> Box:
    try:
        if not (name := text_of(item, "name")):
            raise ValueError("an object has no name")
        if (box := item.find("bndbox")) is not None:
            corners = tuple(number(text_of(box, tag), tag) for tag in _CORNERS)
        elif points := item.findall("polygon/pt"):
            corners = bounding_box([[number(text_of(p, tag), tag) for tag in "xy"] for p in points])
        else:
            raise ValueError("an object has no bndbox")
    except ValueError as error:
        raise fault(path, item.sourceline, str(error)) from error
    crowd = is_true(text_of(item, "iscrowd"))
    return Box(name, corners, crowd, is_true(text_of(item, "difficult")) and not crowd)


def _by_image_sets(
    labelled: list[Record], unlabelled: list[Record], tree: Tree, findings: Findings
) -> list[Record]:
    """The records that `ImageSets` lists, each in its split. Empty if there are no such lists."""
    by_stem = defaultdict(list)
    for record in labelled + unlabelled:
        by_stem[fold(stem_of(record.path))].append(record)
    listed = []
    for (home, split), path in _list_files(tree).items():
        for entry in dict.fromkeys(read_lines(path)):
            name = entry.replace("\\", "/")
            # A line may carry a flag after the name, and a name may hold spaces.
            for spelling in (name, name.split()[0]):
                key = os.path.splitext(spelling)[0] if is_image(spelling) else spelling
                found = [
                    r for r in by_stem[fold(key.rpartition("/")[2])] if r.path.startswith(home)
                ]
                if found:
                    exact = [r for r in found if _without_suffix(r.path).endswith(f"/{key}")]
                    nearest = min(exact or found, key=lambda r: (r.split != split, len(r.path)))
                    listed.append(replace(nearest, split=split))
                    break
            else:
                findings.add(Kind.MISSING_IMAGE, f"{entry}, in {path}")
    if listed:
        taken = {record.path for record in listed}
        left = [record.path for record in labelled if record.path not in taken]
        findings.add_many(Kind.IN_NO_SPLIT, len(left), left)
    return listed


def _without_suffix(path: str) -> str:
    return os.path.splitext(path)[0].replace(os.sep, "/")


def _list_files(tree: Tree) -> dict[tuple[str, str], str]:
    """Each split's list, by the folder that holds `ImageSets`: a devkit has one for each year."""
    lists = {}
    for path in tree.files("txt"):
        start = path.lower().rfind(f"imagesets{os.sep}")
        folders = path[start:].lower().split(os.sep)[1:-1]
        if start >= 0 and folders in ([], ["main"]) and stem_of(path).lower() in _LIST_NAMES:
            lists[path[:start], split_in(stem_of(path)) or ""] = path
    for home, _ in [key for key in lists if key[1] not in SPLIT_ORDER]:
        both = lists.pop((home, "trainval"))
        if (home, "train") not in lists:
            lists[home, "train"] = both
    return lists
