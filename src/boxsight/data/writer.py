"""Writes a dataset to a new folder, in another format."""

import os
import tempfile
from pathlib import Path
from typing import Literal

from boxsight.data.dataset import Dataset
from boxsight.data.writers.coco import write_coco
from boxsight.data.writers.voc import write_voc
from boxsight.data.writers.yolo import write_yolo
from boxsight.errors import SettingsError

Target = Literal["coco", "yolo", "voc"]

_WRITERS = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}


def write_dataset(dataset: Dataset, output: str | os.PathLike[str], to: Target) -> list[str]:
    """Write the labels, and copy the images under their own names.

    `output` must be new or empty, and appears whole or not at all. Gives a phrase for each thing
    that the format could not hold.
    """
    if to not in _WRITERS:
        raise SettingsError(f"a dataset can be written as {', '.join(_WRITERS)}, not {to!r}")
    folder = check_output(dataset, output)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        draft = Path(scratch, "dataset")
        lost = _WRITERS[to](dataset, draft)
        if folder.exists():  # empty, and perhaps the working folder, so it is filled and kept
            for part in draft.iterdir():
                part.rename(folder / part.name)
        else:
            draft.rename(folder)
    if dataset.format == "coco" and to != "coco":
        lost.append("COCO's image ids, category ids and mask areas")
    return lost


def check_output(dataset: Dataset, output: str | os.PathLike[str]) -> Path:
    """`output` as an absolute path, if a dataset may be written there."""
    folder = Path(os.path.expanduser(output)).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SettingsError(f"{output} is not empty; give a new folder")
    homes = {os.path.dirname(path) for split in dataset.splits.values() for path in split.paths}
    homes |= {str(dataset.path)} if dataset.path.is_dir() else set()
    if any(folder.is_relative_to(os.path.realpath(home)) for home in homes):
        raise SettingsError(f"{output} is inside the dataset; give a folder outside it")
    return folder
