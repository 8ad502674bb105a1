"""Works out which files in a folder are its labels, and in which format."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from boxsight.data.formats.csv_columns import find_columns
from boxsight.data.formats.markup import root_tag
from boxsight.data.formats.yolo_settings import read_settings
from boxsight.data.text import fault, read_bytes
from boxsight.data.tree import Tree, stem_of
from boxsight.errors import DatasetError

Format = Literal["yolo", "coco", "voc", "labelme", "cvat", "csv"]

_SETTINGS_NAMES = ("data", "dataset", "obj")
_PEEK = 64 * 1024
_SAMPLED = 50  # of a format that has a file an image, this many tell what the rest are
_LABELME_KEY = re.compile(rb'"(shapes|imagePath)"\s*:')
_COCO_KEY = re.compile(rb'"(images|annotations)"\s*:\s*\[')
# COCO's own download has these beside `instances_*`, for the same images.
_COCO_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")


@dataclass(frozen=True)
class Labels:
    """A set of label files. For YOLO it is the settings file, or nothing."""

    format: Format
    files: list[str]

    def __str__(self) -> str:
        return (
            f"{self.format}, such as {self.files[0]}" if self.files else f"{self.format} text files"
        )


def identify(path: str) -> Labels:
    """The format of a file that the user named."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (".yaml", ".yml", ".data"):
        return Labels("yolo", [path])
    if suffix == ".json":
        return Labels(_json_format(path) or "coco", [path])
    if suffix == ".xml":
        return Labels("cvat" if root_tag(path) == "annotations" else "voc", [path])
    if suffix in (".csv", ".tsv") or (suffix == ".txt" and _is_table(path)):
        return Labels("csv", [path])
    kinds = "a folder, data.yaml, Darknet's .data, or a .json, .xml or .csv file"
    raise fault(path, None, f"not a dataset; give {kinds}")


def discover(tree: Tree) -> list[Labels]:
    """Every set of labels in a folder, the most explicit first."""
    json = _sorted_out(tree.files("json"), _json_format)
    xml = _sorted_out(tree.files("xml"), root_tag)
    coco = json.get("coco", [])
    boxes = [path for path in coco if not stem_of(path).lower().startswith(_COCO_OTHER_TASKS)]
    keypoints = [path for path in coco if "keypoints" in stem_of(path)]
    settings = _settings_file(tree)
    found = [
        Labels("yolo", settings),
        Labels("coco", boxes or keypoints),
        Labels("cvat", xml.get("annotations", [])),
        Labels("voc", xml.get("annotation", [])),
        Labels("labelme", json.get("labelme", [])),
        Labels("csv", list(filter(_is_table, tree.files("csv", "tsv")))),
    ]
    found = [labels for labels in found if labels.files]
    if not settings and any(tree.has_image(stem_of(path)) for path in tree.files("txt")):
        found.append(Labels("yolo", []))
    return found


def _sorted_out(
    paths: list[str], kind_of: Callable[[str], str | None]
) -> dict[str | None, list[str]]:
    """Files by kind. One of no kind, among files of an image each, is a broken one of those."""
    folders, kinds = defaultdict(list), defaultdict(list)
    for path in paths:
        folders[os.path.dirname(path)].append(path)
    for files in folders.values():
        sampled = {path: kind_of(path) for path in files[:_SAMPLED] + files[-_SAMPLED:]}
        votes = Counter(kind for kind in sampled.values() if kind in ("annotation", "labelme"))
        usual = votes.most_common(1)[0][0] if votes else None
        for path in files:
            kinds[sampled.get(path) or usual or kind_of(path)].append(path)
    return kinds


def _json_format(path: str) -> Format | None:
    start = read_bytes(path, _PEEK).replace(b"\0", b"")
    if _LABELME_KEY.search(start):
        return "labelme"
    # A long list of categories may come first. Label Studio's notes.json has only that.
    still_listing = len(start) == _PEEK and b'"categories"' in start
    return "coco" if still_listing or _COCO_KEY.search(start) else None


def _is_table(path: str) -> bool:
    start = read_bytes(path, _PEEK).replace(b"\0", b"").decode(errors="ignore")
    return find_columns(start.splitlines()) is not None


def _settings_file(tree: Tree) -> list[str]:
    """The uppermost file that describes a YOLO dataset, in a list; or an empty one."""
    ranked = defaultdict(list)
    for path in tree.files("yaml", "yml", "data"):
        usual = stem_of(path).lower() in _SETTINGS_NAMES
        try:
            keys = read_settings(path).keys()
        except DatasetError:
            if usual:
                raise
            continue
        if "names" in keys or {"train", "nc"} <= keys:
            ranked[path.count(os.sep), not usual, path.endswith(".data")].append(path)
    best = ranked[min(ranked)] if ranked else []
    if len(best) > 1:
        raise fault(tree.root, None, f"it holds both {best[0]} and {best[1]}; give the one to read")
    return best
