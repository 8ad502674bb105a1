"""Which images a run learns from, and which it is scored on. The test split is neither."""

import hashlib
import os
from dataclasses import replace
from typing import NamedTuple

from boxsight.data.dataset import UNNAMED, Dataset, Split
from boxsight.data.findings import Findings
from boxsight.data.splitting import split_dataset
from boxsight.errors import DatasetError, SettingsError
from boxsight.wording import plural

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 2000


class Splits(NamedTuple):
    train: Split
    val: Split
    held_out: bool  # whether `val` was taken from the training images
    notes: list[str]

    def fingerprint(self, keypoints: bool = False) -> str:
        """Changes with any label, class or image name, and not when the dataset is moved."""
        digest = hashlib.sha256(repr(self.train.class_names).encode())
        for split in self.train, self.val:
            digest.update(repr([os.path.basename(path) for path in split.paths]).encode())  # noqa: PTH119
            table = split.table
            for column in split.sizes, table.images, table.boxes, table.labels, table.ignored:
                digest.update(column.tobytes())
            if keypoints and table.keypoints is not None:
                digest.update(table.keypoints.tobytes())
        return digest.hexdigest()


def choose_splits(dataset: Dataset, single_cls: bool) -> Splits:
    usable = {name: split for name, split in dataset.splits.items() if name != "test"}
    only_val = ["val"] if list(dataset.splits) == ["val"] else []
    source = next((name for name in ("train", UNNAMED, *only_val) if name in usable), None)
    if source is None:
        raise DatasetError(f"{dataset.path} has no train split, only {', '.join(dataset.splits)}")
    train, val, notes = usable.pop(source), usable.get("val"), []
    _require_objects(train, dataset)
    if held_out := val is None:
        train, val = _hold_out(train, dataset)
        notes.append(
            f"warning: there is no validation split, so {len(val):,} of the"
            f" {len(train) + len(val):,} training images are held out for it"
        )
    assert val is not None
    if shared := len(set(train.paths) & set(val.paths)):
        images = plural(shared, "validation image")
        notes.append(f"warning: {images} are also in training, so the score will be too high")
    if single_cls:
        train, val = train.as_one_class(), val.as_one_class()
    _require_objects(val, dataset)
    return Splits(train, val, held_out, notes)


def _hold_out(pool: Split, dataset: Dataset) -> tuple[Split, Split]:
    """The same whatever the run's seed, so that runs can be compared."""
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(pool))
    too_few = DatasetError(f"{dataset.path} has too few labelled images to hold any out")
    try:
        alone = replace(dataset, splits={"train": pool}, findings=Findings())
        dealt = split_dataset(alone, (1 - share, share))
    except SettingsError as error:
        raise too_few from error
    if any(split.table.ignored.all() for split in dealt.splits.values()):
        raise too_few
    return dealt["train"], dealt["val"]


def _require_objects(split: Split, dataset: Dataset) -> None:
    if split.table.ignored.all():
        raise DatasetError(f"{dataset.path}: the {split.name} split has no labelled objects")
