"""Writes `JPEGImages/`, `Annotations/`, `ImageSets/Main/` and `classes.txt`."""

from itertools import islice
from pathlib import Path

from lxml import etree

from boxsight.data.dataset import UNNAMED, Dataset, Split
from boxsight.data.formats.markup import Element
from boxsight.data.writers.layout import copy_images, decimal, write_file
from boxsight.errors import DatasetError
from boxsight.wording import plural


def write_voc(dataset: Dataset, folder: Path) -> list[str]:
    """Gives what the format could not hold."""
    splits = dataset.splits
    if UNNAMED in splits and len(splits) > 1:
        raise DatasetError("some images are in no split, which VOC cannot list; use `data split`")
    paths = [path for split in splits.values() for path in split.paths]
    files = iter(copy_images(paths, folder / "JPEGImages"))
    for name, split in splits.items():
        own = list(islice(files, len(split)))
        for index, file in enumerate(own):
            try:
                content = _document(split, index, file.name)
            except ValueError as error:
                raise DatasetError(f"{split.paths[index]}: XML cannot hold its names") from error
            write_file(folder / "Annotations" / file.with_suffix(".xml"), content)
        if name != UNNAMED:
            stems = "".join(f"{file.with_suffix('')}\n" for file in own)
            write_file(folder / "ImageSets" / "Main" / f"{name}.txt", stems)
    write_file(folder / "classes.txt", "".join(f"{name}\n" for name in dataset.class_names))

    lost = ["keypoints"] if dataset.keypoints else []
    if crowds := sum(split.table.crowd.sum() for split in splits.values()):
        lost.append(f"{plural(crowds, 'crowd region')}, which other tools will see as difficult")
    return lost


def _document(split: Split, index: int, file_name: str) -> bytes:
    root = etree.Element("annotation")
    _add(root, folder="JPEGImages", filename=file_name)
    width, height = split.sizes[index]
    _add(etree.SubElement(root, "size"), width=width, height=height, depth=3)
    table = split.table[split.table.rows(index)]
    for row in range(len(table)):
        item = etree.SubElement(root, "object")
        name, ignored = split.class_names[table.labels[row]], int(table.ignored[row])
        _add(item, name=name, pose="Unspecified", truncated=0, difficult=ignored)
        if table.crowd[row]:
            _add(item, iscrowd=1)
        x1, y1, x2, y2 = (decimal(value, 6) for value in table.boxes[row])
        _add(etree.SubElement(item, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        etree.SubElement(parent, tag).text = str(value)
