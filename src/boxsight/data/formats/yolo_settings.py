"""What data.yaml, Darknet's `.data` and class lists say of classes and keypoints."""

import os
from typing import Any

import yaml

from boxsight.data.class_lists import class_files
from boxsight.data.formats.yolo_paths import SPLIT_KEYS, resolve
from boxsight.data.formats.yolo_rows import MAX_CLASSES
from boxsight.data.text import fault, read_bytes, read_lines, read_text
from boxsight.data.tree import Tree
from boxsight.objects import KeypointLayout

_MAX_SETTINGS_BYTES = 4 * 2**20
_MAX_KEYPOINTS = 10_000


def read_settings(path: str) -> dict[str, Any]:
    """data.yaml or Darknet's `.data`, with keys in lower case and every value left as text."""
    if len(read_bytes(path, _MAX_SETTINGS_BYTES + 1)) > _MAX_SETTINGS_BYTES:
        raise fault(path, None, f"it is over {_MAX_SETTINGS_BYTES // 2**20} MiB")
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for line in read_lines(path))
        return {key.strip().lower(): value.strip() for key, _, value in pairs}
    try:
        # This loader builds no objects, and does not turn the class `no` into False.
        content = yaml.load(read_text(path).expandtabs(2), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise fault(path, mark and mark.line + 1, f"the YAML is broken: {problem}") from error
    except RecursionError:
        raise fault(path, None, "the YAML is nested too deeply") from None
    return {str(k).lower(): v for k, v in content.items()} if isinstance(content, dict) else {}


def read_names(
    main: str | None, settings: dict[str, Any], bases: list[str], tree: Tree | None
) -> list[str] | None:
    names: Any = settings.get("names")
    if isinstance(names, str) and names:
        if not (listing := resolve(names, bases)):
            raise fault(
                str(main), None, f"names must be a list, a map or a file, and there is no {names}"
            )
        names = read_lines(listing)
    elif not names and tree:
        names = _agreed_names(class_files(tree)) or _names_above(tree.root)
    elif isinstance(names, dict):
        if not all(str(key).isdecimal() and int(key) < MAX_CLASSES for key in names):
            raise fault(str(main), None, f"the keys of names must be numbers below {MAX_CLASSES:,}")
        by_id = {int(key): name for key, name in names.items()}
        names = [by_id.get(label, str(label)) for label in range(max(by_id) + 1)]
    if names and not all(isinstance(name, str) for name in names):
        raise fault(str(main), None, "each of names must be plain text")
    count = str(settings.get("nc", ""))
    if count.isdecimal() and int(count) <= MAX_CLASSES:
        if names and len(names) != int(count):
            raise fault(str(main), None, f"nc is {count}, but there are {len(names)} names")
        names = names or [str(label) for label in range(int(count))]
    return names or None


def _agreed_names(files: list[str]) -> list[str]:
    """LabelImg leaves a list in each folder. One may be longer, but none may differ."""
    lists = {path: read_lines(path) for path in files}
    longest = max(lists, key=lambda path: len(lists[path]), default=None)
    for path, names in lists.items():
        if longest and names != lists[longest][: len(names)]:
            raise fault(path, None, f"it numbers the classes otherwise than {longest} does")
    return lists[longest] if longest else []


def _names_above(folder: str) -> list[str] | None:
    """For one split's folder, given by itself: the names in its dataset's data.yaml."""
    for _ in range(2):
        name = os.path.basename(os.path.abspath(folder)).lower()
        if name not in (*SPLIT_KEYS, "images"):
            break
        folder = os.path.normpath(os.path.join(folder, os.pardir))
        if os.path.isfile(main := os.path.join(folder, "data.yaml")):
            settings = read_settings(main)
            return (
                read_names(main, settings, [folder, folder], None)
                if settings.get("names")
                else None
            )
        if os.path.isfile(listing := os.path.join(folder, "classes.txt")):
            return read_lines(listing)
    return None


def read_keypoints(main: str, settings: dict[str, Any]) -> tuple[tuple[int, int], KeypointLayout]:
    try:
        count, depth = map(int, settings["kpt_shape"])
        flip = tuple(map(int, settings.get("flip_idx") or ()))
    except (ValueError, TypeError):
        count, depth, flip = 0, 0, ()
    if (
        not 0 < count <= _MAX_KEYPOINTS
        or depth not in (2, 3)
        or sorted(flip) not in ([], [*range(count)])
    ):
        raise fault(main, None, "kpt_shape must be [points, 2 or 3], and flip_idx each point once")
    names = settings.get("kpt_names")
    names = next(iter(names.values()), None) if isinstance(names, dict) else names
    if (
        not isinstance(names, list)
        or len(names) != count
        or not all(isinstance(n, str) for n in names)
    ):
        names = map(str, range(count))
    return (count, depth), KeypointLayout(tuple(names), flip or None)
