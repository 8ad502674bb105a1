"""COCO's figures for boxes and keypoints. hotcoco computes them; no other module knows of it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import Split
from boxsight.data.table import Table
from boxsight.geometry import iou

FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
KEYPOINT_FIGURES = ("keypoint_ap", "keypoint_ap50", "keypoint_ap75")
_COCO_POINTS = 17
_OUTSIDE_EVERY_SIZE = 1e11  # COCO ignores an object whose area is outside the range being scored


class CocoScores(NamedTuple):
    figures: dict[str, float | None]  # None where the dataset has no object of that size
    precision: NDArray[np.float64]  # (10 IoUs, 101 recalls, C): -1 for a class with no objects


def coco_scores(split: Split, predictions: Table) -> CocoScores:
    import hotcoco

    assert predictions.scores is not None
    truth = _with_difficult_repeated(split.truth, predictions)
    images, categories, numbers = _catalogue(split)
    reference = hotcoco.COCO.from_arrays(
        images,
        categories,
        numbers[truth.images],
        truth.labels + 1,
        truth.corner_and_size(),
        ids=np.arange(1, len(truth) + 1),
        area=np.where(truth.difficult, _OUTSIDE_EVERY_SIZE, truth.coco_areas()),
        iscrowd=truth.crowd,
    )
    columns = numbers[predictions.images], predictions.corner_and_size(), predictions.scores
    found = reference.load_res(np.column_stack([*columns, predictions.labels + 1]))
    evaluation = hotcoco.COCOeval(reference, found, "bbox")
    values = _run(evaluation)
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., 0, -1]  # every size, 100 detections
    return CocoScores(dict(zip(FIGURES, values, strict=True)), precision)


def _catalogue(split: Split) -> tuple[list[Any], list[Any], NDArray[np.intp]]:
    """COCO's images and categories, and each image's number."""
    # Numbered from 1, since COCO takes id 0 for "no match"; in the order of the dataset's own ids,
    # since that is how COCO breaks ties between equal scores.
    by_id = sorted(
        range(len(split)), key=lambda at: (isinstance(split.ids[at], str), split.ids[at])
    )
    numbers = np.argsort(by_id) + 1
    sizes = zip(numbers.tolist(), split.sizes.tolist(), strict=True)
    return (
        [{"id": number, "width": width, "height": height} for number, (width, height) in sizes],
        [{"id": label + 1, "name": str(label)} for label in range(len(split.class_names))],
        numbers,
    )


def _with_difficult_repeated(truth: Table, predictions: Table) -> Table:
    """Pascal VOC ignores every detection of a difficult object, and COCO's matcher only one."""
    if not truth.difficult.any():
        return truth
    copies = np.ones(len(truth), np.int64)
    for row in np.flatnonzero(truth.difficult):
        rows = predictions.rows(int(truth.images[row]))
        near = predictions.boxes[rows][predictions.labels[rows] == truth.labels[row]]
        copies[row] = max(1, (iou(truth.boxes[row], near) >= 0.5).sum())
    return truth[np.repeat(np.arange(len(truth)), copies)]


def keypoint_sigmas(points: int) -> list[float]:
    """How far labellers stray on each point, as a share of the object's size.

    COCO measured them for its 17. Any others get 1 / `points`, as other tools give, within the
    range of COCO's.
    """
    import hotcoco

    if points == _COCO_POINTS:
        return list(hotcoco.Params("keypoints").kpt_oks_sigmas)
    return [min(max(1 / points, 0.025), 0.107)] * points


def keypoint_scores(split: Split, predictions: Table) -> dict[str, float | None]:
    """Nothing unless both have keypoints. A figure is None if no point has a label."""
    import hotcoco

    truth = split.truth
    if truth.keypoints is None or predictions.keypoints is None or predictions.scores is None:
        return {}
    images, categories, numbers = _catalogue(split)
    labelled = (truth.keypoints[..., 2] > 0).sum(1)
    annotations = _records(
        truth,
        numbers,
        id=np.arange(1, len(truth) + 1),
        area=truth.coco_areas(),
        iscrowd=truth.crowd.astype(int),
        num_keypoints=labelled * ~truth.difficult,  # COCO ignores an object that has none
    )
    reference = hotcoco.COCO(
        {"images": images, "categories": categories, "annotations": annotations}
    )
    found = reference.load_res(_records(predictions, numbers, score=predictions.scores))
    evaluation = hotcoco.COCOeval(reference, found, "keypoints")
    evaluation.params.kpt_oks_sigmas = keypoint_sigmas(truth.keypoints.shape[1])
    return dict(zip(KEYPOINT_FIGURES, _run(evaluation), strict=False))


def _run(evaluation: Any) -> list[float | None]:
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summary_lines()  # as `summarize`, without printing
    return [None if value < 0 else float(value) for value in evaluation.stats]


def _records(table: Table, numbers: NDArray[np.intp], **more: NDArray[Any]) -> list[dict[str, Any]]:
    assert table.keypoints is not None
    columns = {
        "image_id": numbers[table.images],
        "category_id": table.labels + 1,
        "bbox": table.corner_and_size(),
        "keypoints": table.keypoints.reshape(len(table), 3 * table.keypoints.shape[1]),
        **more,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def too_crowded(split: Split) -> list[str]:
    """A note, if COCO's limit keeps even a perfect model from full marks."""
    truth, counted = split.truth, 100
    pairs = (truth.images * len(split.class_names) + truth.labels)[~truth.ignored]
    surplus = (np.unique(pairs, return_counts=True)[1] - counted).clip(0).sum()
    note = (
        f"COCO's AP counts only {counted} predictions of a class in an image,"
        f" which puts {surplus:,} of the {len(pairs):,} objects out of any model's reach"
    )
    return [note] if surplus else []
