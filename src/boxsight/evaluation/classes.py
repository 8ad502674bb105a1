"""Pairs a model's classes and keypoints with a dataset's, by name."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import Split
from boxsight.errors import DatasetError
from boxsight.objects import KeypointLayout
from boxsight.wording import some_of

# Pascal VOC's words for COCO's classes. Some COCO models use them too.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def match_classes(model: Sequence[str], split: Split) -> tuple[NDArray[np.int64], list[str]]:
    """Each model class's label in the dataset, or -1; and notes on those with no match."""
    dataset = split.class_names
    labels = labels_by_name(model, split)
    notes = []
    if (labels < 0).all():
        if list(dataset) != [str(label) for label in range(len(dataset))]:
            raise DatasetError(
                f"the model's classes ({some_of(model, 4)}) and the dataset's"
                f" ({some_of(dataset, 4)}) have no name in common"
            )
        labels = np.where(np.arange(len(model)) < len(dataset), np.arange(len(model)), -1)
        notes.append("The dataset's classes have no names, so they are matched by number")
    matched = set(labels.tolist())
    if unknown := [name for label, name in enumerate(dataset) if label not in matched]:
        notes.append(
            f"Classes that the model lacks, whose objects count as missed: {some_of(unknown)}"
        )
    if extra := [name for name, label in zip(model, labels, strict=True) if label < 0]:
        notes.append(f"Classes that the dataset lacks, not scored: {some_of(extra)}")
    return labels, notes


def match_keypoints(
    model: KeypointLayout | None, dataset: KeypointLayout | None
) -> tuple[list[int] | None, list[str]]:
    """The model's points in the dataset's order: by name if it has them all, or else by place."""
    if model is None:
        return None, []
    own = list(map(_loosely, model.names))
    wanted = list(map(_loosely, (dataset or model).names))
    if len(set(own)) == len(own) and sorted(wanted) == sorted(own):
        return list(map(own.index, wanted)), []
    if len(wanted) == len(own):
        named = not any(all(map(str.isdecimal, names)) for names in (own, wanted))
        note = "The model's keypoints have other names than the dataset's, and are matched by place"
        return list(range(len(own))), [note] if named else []
    return None, [f"Keypoints are not scored: the model has {len(own)}, the dataset {len(wanted)}"]


def labels_by_name(model: Sequence[str], split: Split) -> NDArray[np.int64]:
    """Each model class's label in the dataset, or -1, going by the names alone."""
    # Of two categories with one name, the one that has the objects.
    order = np.argsort(split.counts(), kind="stable").tolist()
    exact = {split.class_names[label]: label for label in order}
    loose = {_loosely(name): label for name, label in exact.items() if name not in model}
    return np.array([exact.get(name, loose.get(_loosely(name), -1)) for name in model], np.int64)


def _loosely(name: str) -> str:
    plain = re.sub(r"[\s_-]", "", name.casefold())
    return _SYNONYMS.get(plain, plain)
