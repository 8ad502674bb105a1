"""Runs a model over a split, for scoring."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxsight.data.cleaning import check_sizes
from boxsight.data.dataset import Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.table import Table
from boxsight.errors import DatasetError
from boxsight.evaluation.classes import match_classes, match_keypoints
from boxsight.inference.model import Model
from boxsight.inference.options import Options, Rules, make_rules
from boxsight.objects import KeypointLayout, Objects
from boxsight.settings import same_setting, setting
from boxsight.team import Team

# Below this score, candidates past the first few thousand add under 0.05 AP points, and making
# sure of every one would run most images twice.
_COMPLETE_ABOVE = 0.02
_USUAL_MOST = 300


@dataclass(frozen=True)
class Scoring:
    """How a model is run when it is scored."""

    imgsz: int | Sequence[int] | None = same_setting(Options, "imgsz")
    conf: float = setting(0.001, "Keep scores above this. By default, 0.001.", "--conf-thres")
    iou: float | None = setting(
        None, "NMS drops boxes that overlap more. YOLOv5: 0.6; DETR: no NMS.", "--iou-thres"
    )
    max_det: int | None = setting(
        None, "The most objects to keep in one image. By default, 300, or that many a tile."
    )
    single_cls: bool = setting(False, "Score all classes as one.")
    tile: int | None = same_setting(Options, "tile")

    def __post_init__(self) -> None:
        self.options()

    def options(self) -> Options:
        return Options(self.imgsz, self.conf, self.iou, self.max_det, tile=self.tile)


class Predicted(NamedTuple):
    split: Split  # without the images that could not be read
    table: Table  # in the dataset's classes
    notes: list[str]


def predict(
    model: Model,
    split: Split,
    scoring: Scoring,
    findings: Findings,
    tick: Callable[[], object],
    layout: KeypointLayout | None = None,
    team: Team | None = None,
) -> Predicted:
    """`tick` is called once for each image, from any thread. `layout` is the dataset's."""
    labels, notes = np.zeros(len(model.class_names), np.int64), list[str]()
    if not scoring.single_cls:
        labels, notes = match_classes(model.class_names, split)
    order, remarks = match_keypoints(model.card.keypoints, layout)
    notes += remarks
    rules = replace(_rules(model, scoring), wanted=labels >= 0)

    if not split.sizes_checked:  # a very large COCO file was believed about them
        findings.forget(Kind.MISSING_IMAGE)  # about to be counted again
        split = check_sizes(split, findings)
    present = list(filter(os.path.exists, split.paths))  # the others are named already
    team, errors = team or Team(), list[Exception]()
    own = present[team.rank.number :: team.rank.count]
    done = list(model.stream_by_rules(own, rules, lambda _: tick(), errors.append))
    shares = team.from_all((done, errors))
    for error in (error for _, errors in shares for error in errors):
        findings.add(Kind.UNREADABLE_IMAGE, str(error))
    results = {found.source: found for done, _ in shares for found in done}
    split = split.subset([index for index, path in enumerate(split.paths) if path in results])
    if not len(split):
        raise DatasetError(f"none of the images of the {split.name} split can be read")
    found = [results[path] for path in split.paths]
    table = Table.of(
        np.repeat(np.arange(len(found)), [len(one) for one in found]),
        np.concatenate([one.boxes for one in found]).astype(np.float64).round(3),
        labels[np.concatenate([one.labels for one in found])],
        # Rounded as they will be saved, so that the saved file scores exactly the same.
        scores=np.concatenate([np.asarray(one.scores, np.float64) for one in found]).round(6),
        keypoints=None if order is None else _keypoints(found, order),
    )
    return Predicted(split, table, notes)


def _keypoints(found: Sequence[Objects], order: list[int]) -> NDArray[np.float64]:
    return np.concatenate([np.asarray(one.keypoints, np.float64) for one in found])[:, order].round(
        3
    )


def _rules(model: Model, scoring: Scoring) -> Rules:
    rules = make_rules(scoring.options(), model.card)
    rules = replace(rules, max_det=scoring.max_det or _USUAL_MOST, complete_above=_COMPLETE_ABOVE)
    if model.card.nms.iou is None:
        return replace(rules, agnostic_nms=scoring.single_cls)
    # As such models are published: every class of a box competes, and NMS may be gentler.
    iou = model.card.nms.scoring_iou if scoring.iou is None else scoring.iou
    return replace(
        rules, iou=iou, one_class_per_box=scoring.single_cls, agnostic_nms=scoring.single_cls
    )
