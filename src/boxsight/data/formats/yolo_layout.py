"""A YOLO dataset's splits and classes: from data.yaml, Darknet's files, or its folders."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from boxsight.data.dataset import SPLIT_ORDER, KeypointLayout
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.yolo_rows import MAX_CLASSES
from boxsight.data.records import class_files
from boxsight.data.text import fault, read_bytes, read_lines, read_text
from boxsight.data.tree import Tree, is_image, split_in, stem_of

_MAX_SETTINGS_BYTES = 4 * 2**20
_MAX_KEYPOINTS = 10_000
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_SYNONYMS = {"val": ("valid", "validation"), "valid": ("val", "validation")}


@dataclass
class Layout:
    splits: dict[str, list[str]] = field(default_factory=dict)
    declared: bool = False  # whether a file named the splits
    names: list[str] | None = None
    keypoint_shape: tuple[int, int] | None = None
    keypoints: KeypointLayout | None = None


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


def find_layout(main: str | None, tree: Tree, findings: Findings) -> Layout:
    settings = read_settings(main) if main else {}
    home = os.path.dirname(main) if main else tree.root
    bases = [home, os.path.join(home, os.pardir)]
    if isinstance(top := settings.get("path"), str) and top:
        bases.insert(0, os.path.join(home, _native(top)))
    layout = Layout(names=_names(main, settings, bases, tree))
    if main and "kpt_shape" in settings:
        _add_keypoints(main, settings, layout)

    entries = {
        split_in(key): settings[key]
        for key in _SPLIT_KEYS
        if settings.get(key) not in (None, "", "null", "~", [])
    }
    if not entries:
        for path in _image_lists(tree):
            entries.setdefault(split_in(stem_of(path)), []).append(
                os.path.relpath(path, home or ".")
            )
    for split in (split for split in SPLIT_ORDER if split in entries):
        for entry in entries[split] if isinstance(entries[split], list) else [entries[split]]:
            if not isinstance(entry, str):
                raise fault(main or home, None, f"{split} must be a path, or a list of paths")
            place = _resolve(entry, bases) or _in_any_case(entry, bases[:-1])
            # A copied or newly unpacked dataset still names the old one, which may still be there.
            beside = os.path.normpath(os.path.join(home, _native(entry).removeprefix("../")))
            if (
                place
                and tree.files("txt")
                and os.path.exists(beside)
                and not os.path.samefile(place, beside)
            ):
                findings.add(Kind.TWO_PLACES, f"{beside}, and not {place}")
                place = beside
            if place:
                images = Tree(place).images if os.path.isdir(place) else _listed(place, bases, tree)
                layout.splits.setdefault(split, []).extend(images)
                findings.add_many(Kind.MISSING_SPLIT, not images, [f"{split}: {entry}"])
            elif split == "train" and len(entries) == 1:
                raise fault(main or home, None, f"its train images, {entry}, are not there")
            else:
                findings.add(Kind.MISSING_SPLIT, f"{split}: {entry}")
    if entries and not layout.splits:
        looked = ", ".join(os.path.normpath(base or ".") for base in bases)
        raise fault(main or home, None, f"none of its splits is there; looked in {looked}")
    layout.declared = bool(entries)
    if not entries:
        grouped = defaultdict(list)
        for image in tree.images:
            grouped[tree.split_of_folder(image)].append(image)
        layout.splits = dict(grouped)
    return layout


def _native(path: str) -> str:
    return os.path.expanduser(path.strip().strip('"').replace("\\", "/"))


def _spellings(entry: str) -> Iterator[str]:
    """A path as written, then without each leading folder: datasets move, and paths stay."""
    path = _native(entry)
    yield path
    parts = [part for part in path.split("/") if part]
    for start in range(len(parts)):
        rest = parts[start:]
        if split_in("/".join(parts[-2:])) and not split_in(
            "/".join(rest)
        ):  # it would be some other split's
            return
        yield "/".join(rest)
        for at, part in enumerate(rest):
            for other in _SYNONYMS.get(part.lower(), ()):
                yield "/".join([*rest[:at], other, *rest[at + 1 :]])


def _resolve(entry: str, bases: list[str]) -> str | None:
    # The folder above the settings file is a last resort, since it may hold other datasets.
    for group in (bases[:-1], bases[-1:]):
        for spelling in _spellings(entry):
            for base in group:
                path = os.path.join(base, spelling)
                if os.path.exists(path) and (spelling == _native(entry) or not _holds_splits(path)):
                    return os.path.normpath(path)
    return None


def _holds_splits(path: str) -> bool:
    return any(os.path.isdir(os.path.join(path, name)) for name in _SPLIT_KEYS)


def _in_any_case(entry: str, bases: list[str]) -> str | None:
    """A path that was written on Windows or macOS, where letter case does not count."""
    pattern = "".join(
        f"[{c.lower()}{c.upper()}]" if c.isalpha() else glob.escape(c) for c in _native(entry)
    )
    found = (
        os.path.join(base, name)
        for base in bases
        for name in glob.glob(pattern, root_dir=base or ".")
    )
    return next(map(os.path.normpath, found), None)


def _listed(path: str, bases: list[str], tree: Tree) -> list[str]:
    near = [os.path.dirname(path), *bases]
    found = (
        _resolve(line, near) or tree.find_image(line, path) or os.path.join(near[0], _native(line))
        for line in read_lines(path)
    )
    return list(dict.fromkeys(found))


def _image_lists(tree: Tree) -> list[str]:
    """Files such as `train.txt`, if images' paths are what they hold."""
    named = [path for path in tree.files("txt") if stem_of(path).lower() in _SPLIT_KEYS]
    return [path for path in named if any(map(is_image, read_lines(path)[:1]))]


def _names(
    main: str | None, settings: dict[str, Any], bases: list[str], tree: Tree | None
) -> list[str] | None:
    names: Any = settings.get("names")
    if isinstance(names, str) and names:
        if not (listing := _resolve(names, bases)):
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
        if name not in (*_SPLIT_KEYS, "images"):
            break
        folder = os.path.normpath(os.path.join(folder, os.pardir))
        if os.path.isfile(main := os.path.join(folder, "data.yaml")):
            settings = read_settings(main)
            return _names(main, settings, [folder, folder], None) if settings.get("names") else None
        if os.path.isfile(listing := os.path.join(folder, "classes.txt")):
            return read_lines(listing)
    return None


def _add_keypoints(main: str, settings: dict[str, Any], layout: Layout) -> None:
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
    layout.keypoint_shape, layout.keypoints = (
        (count, depth),
        KeypointLayout(tuple(names), flip or None),
    )
