"""Writes `annotations/instances_SPLIT.json` and `images/SPLIT/`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boxsight.data.dataset import Dataset, Split
from boxsight.data.writers.layout import copy_images, write_file
from boxsight.objects import KeypointLayout


def write_coco(dataset: Dataset, folder: Path) -> list[str]:
    """COCO holds everything, given two keys of our own: `difficult` and `flip_idx`."""
    for name, split in dataset.splits.items():
        files = copy_images(split.paths, folder / "images" / name)
        text = encode_coco(dataset, split, list(map(str, files)))
        write_file(folder / "annotations" / f"instances_{name}.json", text)
    return []


def encode_coco(dataset: Dataset, split: Split, files: Sequence[str]) -> str:
    """The annotation file of one split, whose images are named as in `files`."""
    # Other formats' ids are stems and class numbers, and COCO's readers want integers from 1.
    own = dataset.format == "coco"
    numbered = all(isinstance(image_id, int) for image_id in split.ids)
    ids = split.ids if own or numbered else range(1, len(split) + 1)
    class_ids = split.class_ids if own else range(1, len(split.class_names) + 1)
    document = {
        "info": {},
        "images": [
            {"id": image_id, "file_name": file, "width": width, "height": height}
            for image_id, file, (width, height) in zip(
                ids, files, split.sizes.tolist(), strict=True
            )
        ],
        "categories": [
            {"id": class_id, "name": class_name, **_keypoint_keys(dataset.keypoints)}
            for class_id, class_name in zip(class_ids, split.class_names, strict=True)
        ],
        "annotations": list(_annotations(split, ids, class_ids)),
    }
    return json.dumps(document)


def _keypoint_keys(layout: KeypointLayout | None) -> dict[str, Any]:
    if layout is None:
        return {}
    keys = {"keypoints": layout.names, "skeleton": [(a + 1, b + 1) for a, b in layout.skeleton]}
    return keys | ({"flip_idx": layout.flip} if layout.flip else {})


def _annotations(
    split: Split, ids: Sequence[int | str], class_ids: Sequence[int | str]
) -> Iterator[dict[str, Any]]:
    table = split.table
    columns = table.images, table.labels, table.corner_and_size(), table.coco_areas(), table.crowd
    for row, (image, label, box, area, crowd) in enumerate(
        zip(*map(np.ndarray.tolist, columns), strict=True)
    ):
        annotation = {
            "id": row + 1,
            "image_id": ids[image],
            "category_id": class_ids[label],
            "bbox": box,
            "area": area,
            "iscrowd": int(crowd),
        }
        if table.difficult[row]:
            annotation["difficult"] = 1
        if table.keypoints is not None:
            points = [(x, y, int(flag)) for x, y, flag in table.keypoints[row].tolist()]
            annotation["keypoints"] = [value for point in points for value in point]
            annotation["num_keypoints"] = sum(flag > 0 for *_, flag in points)
        yield annotation
