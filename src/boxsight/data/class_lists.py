"""Finds the files that list a dataset's classes."""

import os
from collections import defaultdict

from boxsight.data.text import read_lines
from boxsight.data.tree import Tree

# The last two come with tools, and may have nothing to do with the labels.
_CLASS_FILES = (
    *("obj.names", "classes.txt", "_darknet.labels", "*.names", "labels.txt"),
    *("coco.names", "predefined_classes.txt"),
)


def class_files(tree: Tree) -> list[str]:
    """The files that list class names, one to a line: those of the likeliest name."""
    by_rank = defaultdict(list)
    for path in tree.files("names", "txt", "labels"):
        name = path.rpartition(os.sep)[2].lower()
        name = "*.names" if name.endswith(".names") and name not in _CLASS_FILES else name
        if name in _CLASS_FILES:
            by_rank[_CLASS_FILES.index(name)].append(path)
    return by_rank[min(by_rank)] if by_rank else []


def listed_classes(tree: Tree) -> list[str]:
    """The order of the classes, where a file gives one."""
    names = (name for path in class_files(tree) for name in read_lines(path))
    return [name for name in names if not name.startswith("_")]
