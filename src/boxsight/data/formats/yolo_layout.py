"""Which images a YOLO dataset has in each split: by its settings, its lists or its folders."""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from boxsight.data.dataset import SPLIT_ORDER
from boxsight.data.findings import Findings, Kind
from boxsight.data.formats.yolo_paths import SPLIT_KEYS, in_any_case, native, resolve
from boxsight.data.formats.yolo_settings import read_keypoints, read_names, read_settings
from boxsight.data.text import fault, read_lines
from boxsight.data.tree import Tree, is_image, split_in, stem_of
from boxsight.objects import KeypointLayout


@dataclass
class Layout:
    splits: dict[str, list[str]] = field(default_factory=dict)
    declared: bool = False  # whether a file named the splits
    names: list[str] | None = None
    keypoint_shape: tuple[int, int] | None = None
    keypoints: KeypointLayout | None = None


def find_layout(main: str | None, tree: Tree, findings: Findings) -> Layout:
    settings = read_settings(main) if main else {}
    home = os.path.dirname(main) if main else tree.root
    bases = [home, os.path.join(home, os.pardir)]
    if isinstance(top := settings.get("path"), str) and top:
        bases.insert(0, os.path.join(home, native(top)))
    layout = Layout(names=read_names(main, settings, bases, tree))
    if main and "kpt_shape" in settings:
        layout.keypoint_shape, layout.keypoints = read_keypoints(main, settings)

    entries = {
        split_in(key): settings[key]
        for key in SPLIT_KEYS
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
            place = resolve(entry, bases) or in_any_case(entry, bases[:-1])
            # A copied or newly unpacked dataset still names the old one, which may still be there.
            beside = os.path.normpath(os.path.join(home, native(entry).removeprefix("../")))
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


def _listed(path: str, bases: list[str], tree: Tree) -> list[str]:
    near = [os.path.dirname(path), *bases]
    found = (
        resolve(line, near) or tree.find_image(line, path) or os.path.join(near[0], native(line))
        for line in read_lines(path)
    )
    return list(dict.fromkeys(found))


def _image_lists(tree: Tree) -> list[str]:
    """Files such as `train.txt`, if images' paths are what they hold."""
    named = [path for path in tree.files("txt") if stem_of(path).lower() in SPLIT_KEYS]
    return [path for path in named if any(map(is_image, read_lines(path)[:1]))]
