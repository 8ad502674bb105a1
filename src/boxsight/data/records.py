"""Builds splits from the formats that name a class beside each box."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from boxsight.data.cleaning import check_sizes, clean_boxes
from boxsight.data.dataset import Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.table import Table
from boxsight.data.tree import Tree, stem_of


class Box(NamedTuple):
    name: str
    corners: Sequence[float]
    crowd: bool = False
    difficult: bool = False


@dataclass
class Record:
    """One image's labels."""

    path: str
    split: str
    size: tuple[int, int] = (0, 0)  # as stated: width, height
    boxes: list[Box] = field(default_factory=list)
    id: int | None = None


def bounding_box(points: Sequence[Sequence[float]]) -> tuple[float, ...]:
    xs, ys = [point[0] for point in points], [point[1] for point in points]
    return min(xs), min(ys), max(xs), max(ys)


def backgrounds(records: Sequence[Record], tree: Tree) -> list[Record]:
    """The unlabelled images that lie among labelled ones, where it is plain whose they are."""
    labelled, splits = {record.path for record in records}, defaultdict(set)
    for record in records:
        splits[os.path.dirname(record.path)].add(record.split)
    return [
        Record(path, *owners)
        for path in tree.images
        if path not in labelled and len(owners := splits.get(os.path.dirname(path), ())) == 1
    ]


def stem_ids(paths: Sequence[str]) -> list[int | str]:
    """Ids for a format that has none: stems, as numbers if they are, which is YOLOv5's rule."""
    stems = map(stem_of, paths)
    ids = [int(stem) if stem.isdecimal() and len(stem) < 19 else stem for stem in stems]
    if len(set(ids)) == len(ids):
        return ids
    top = os.path.commonpath([os.path.abspath(path) for path in paths])
    return [os.path.relpath(path, top).replace(os.sep, "/") for path in paths]


def assemble(records: Iterable[Record], declared: Sequence[str], findings: Findings) -> list[Split]:
    """Classes come in the `declared` order, then in alphabetical order."""
    by_split = defaultdict(list)
    for record in sorted(records, key=lambda record: record.path):
        by_split[record.split].append(record)
    used = Counter(box.name for group in by_split.values() for one in group for box in one.boxes)
    if used and used.keys().isdisjoint(declared):  # that list is of something else
        declared = ()
    spelling = _usual_spellings(used, declared, findings)
    names = tuple(dict.fromkeys([*declared, *sorted(spelling.values(), key=_natural)]))
    places = {name: label for label, name in enumerate(names)}
    label_of = {name: places[usual] for name, usual in spelling.items()}
    splits = []
    for name, group in by_split.items():
        boxes = [box for record in group for box in record.boxes]
        table = Table.of(
            np.repeat(np.arange(len(group)), [len(record.boxes) for record in group]),
            [box.corners for box in boxes],
            [label_of[box.name] for box in boxes],
            crowd=[box.crowd for box in boxes],
            difficult=[box.difficult for box in boxes],
        )
        paths = [record.path for record in group]
        own: list[int | str] = [record.id for record in group if record.id is not None]
        ids = own if len(set(own)) == len(group) else stem_ids(paths)
        sizes = np.array([record.size for record in group])
        split = Split(name, paths, ids, sizes, table, names, tuple(range(len(names))))
        splits.append(clean_boxes(check_sizes(split, findings), findings))
    return splits


def _usual_spellings(
    used: Counter[str], declared: Sequence[str], findings: Findings
) -> dict[str, str]:
    """`Dog` among many `dog` is a slip, unless a list names both. `A` and `a` may be letters."""
    usual: dict[str, str] = {}
    for name in [*declared, *(name for name, _ in used.most_common())]:
        usual.setdefault(name.casefold(), name)
    distinct = {*declared, *(name for name in used if len(name) == 1)}
    spelling = {name: name if name in distinct else usual[name.casefold()] for name in used}
    slips = [f"{name} as {right}" for name, right in spelling.items() if name != right]
    findings.add_many(Kind.RESPELT_CLASS, len(slips), slips)
    return spelling


def _natural(name: str) -> tuple[int, str]:
    return (len(name) if name.isdecimal() else 2**31), name  # 2 before 10
