"""Writes `data.yaml`, `images/SPLIT/` and `labels/SPLIT/`."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from boxsight.data.dataset import UNNAMED, Dataset, Split
from boxsight.data.writers.layout import copy_images, decimal, write_file
from boxsight.geometry import corners_to_center
from boxsight.wording import plural

_PLACES = 12  # enough to give back the pixel coordinates exactly


def write_yolo(dataset: Dataset, folder: Path) -> list[str]:
    """Gives what the format could not hold."""
    settings: dict[str, Any] = {}
    for name, split in dataset.splits.items():
        files = copy_images(split.paths, folder / "images" / name)
        for index, file in enumerate(files):
            write_file(folder / "labels" / name / file.with_suffix(".txt"), _rows(split, index))
        # With no split named, a reader goes by the folders, and so finds the unnamed one too.
        if UNNAMED not in dataset.splits:
            settings[name] = f"images/{name}"
    settings |= {"nc": len(dataset.class_names), "names": dict(enumerate(dataset.class_names))}
    if layout := dataset.keypoints:
        settings |= {"kpt_shape": [len(layout.names), 3], "kpt_names": {0: list(layout.names)}}
        settings |= {"flip_idx": list(layout.flip)} if layout.flip else {}
    write_file(folder / "data.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))

    tables, lost = [split.table for split in dataset.splits.values()], []
    if crowds := sum(table.crowd.sum() for table in tables):
        lost.append(f"{plural(crowds, 'crowd region')}, left out")
    if difficult := sum(table.difficult.sum() for table in tables):
        lost.append(f"the mark on {plural(difficult, 'difficult object')}, now ordinary ones")
    if layout and layout.skeleton:
        lost.append("the keypoints' skeleton")
    return lost


def _rows(split: Split, index: int) -> str:
    table, size = split.table[split.table.rows(index)], split.sizes[index]
    table = table[~table.crowd]
    columns = [table.labels[:, None], corners_to_center(table.boxes) / np.tile(size, 2)]
    if table.keypoints is not None:
        points = table.keypoints / [*size, 1]
        columns.append(points.reshape(len(table), 3 * points.shape[1]))
    rows = np.hstack(columns).tolist()
    return "".join(" ".join(decimal(value, _PLACES) for value in row) + "\n" for row in rows)
