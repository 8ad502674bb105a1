"""A model's scores on a split, with the analysis behind them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import Split
from boxsight.data.findings import Findings
from boxsight.data.table import Table
from boxsight.errors import DatasetError
from boxsight.evaluation.coco_metric import (
    coco_scores,
    keypoint_scores,
    keypoint_sigmas,
    too_crowded,
)
from boxsight.evaluation.costs import error_costs
from boxsight.evaluation.thresholds import OperatingPoint, Sweep, sweep
from boxsight.evaluation.verdicts import Verdicts, judge


class ClassScore(NamedTuple):
    """The scores are None for a class with no objects, and `best` for one that is never found."""

    name: str
    id: int | str
    objects: int
    ap: float | None
    ap50: float | None
    best: OperatingPoint | None


class Evaluation:
    """`figures` are COCO's twelve, from 0 to 1. The analysis is done when it is first asked for."""

    def __init__(
        self,
        split: Split,
        predictions: Table,
        *,
        model: str,
        data: str,
        notes: Sequence[str],
        findings: Findings,
    ) -> None:
        if split.truth.ignored.all():
            raise DatasetError(f"the {split.name} split has no labelled objects to score against")
        self.split, self.predictions = split, predictions
        self.model, self.data, self.notes, self.findings = model, data, list(notes), findings
        self.notes += too_crowded(split)
        self.figures, self.precision = coco_scores(split, predictions)
        self.keypoint_figures = keypoint_scores(split, predictions)

    @property
    def ap(self) -> float:
        """AP averaged over IoUs from 0.5 to 0.95: the figure that papers quote."""
        return self.figures["ap"] or 0.0

    @property
    def ap50(self) -> float:
        return self.figures["ap50"] or 0.0

    @property
    def keypoint_ap(self) -> float | None:
        """The same by keypoint similarity, if the model and the labels both have points."""
        return self.keypoint_figures.get("keypoint_ap")

    @property
    def keypoint_ap50(self) -> float | None:
        return self.keypoint_figures.get("keypoint_ap50")

    @property
    def merit(self) -> float:
        """What training chooses by."""
        return merit(self.ap, self.keypoint_ap)

    @cached_property
    def verdicts(self) -> Verdicts:
        return judge(self.split.truth, self.predictions)

    @cached_property
    def sweep(self) -> Sweep:
        return sweep(self.split.truth, self.predictions, self.verdicts, len(self.split.class_names))

    @property
    def best(self) -> OperatingPoint | None:
        """The recommended confidence threshold, with its precision, recall and F1."""
        return self.sweep.best()

    @cached_property
    def class_costs(self) -> dict[str, NDArray[np.float64]]:
        classes = len(self.split.class_names)
        return error_costs(self.split.truth, self.predictions, self.verdicts, classes)

    @property
    def costs(self) -> dict[str, float]:
        """The AP50 that would be gained by mending each kind of error alone."""
        return {kind: float(np.nanmean(gains)) for kind, gains in self.class_costs.items()}

    @cached_property
    def classes(self) -> list[ClassScore]:
        scores = []
        for label, name in enumerate(self.split.class_names):
            curves, objects = self.precision[..., label], int(self.sweep.objects[label])
            ap, ap50 = (float(c.mean()) if objects else None for c in (curves, curves[0]))
            scores.append(
                ClassScore(
                    name, self.split.class_ids[label], objects, ap, ap50, self.sweep.best(label)
                )
            )
        return scores

    def to_dict(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        points = self.predictions.keypoints if self.keypoint_figures else None
        return {
            **self.figures,
            **self.keypoint_figures,
            **({} if points is None else {"keypoint_sigmas": keypoint_sigmas(points.shape[1])}),
            **_point(self.best),
            "model": self.model,
            "data": self.data,
            "split": self.split.name,
            "images": len(self.split),
            "objects": int(self.sweep.objects.sum()),
            "ap50_costs": self.costs,
            "classes": [
                {key: value for key, value in one._asdict().items() if key != "best"}
                | _point(one.best)
                for one in self.classes
            ],
            "notes": [*map(self.findings.describe, self.findings), *self.notes],
        }

    def headline(self) -> str:
        boxes = f"AP {self.ap:.3f}, AP50 {self.ap50:.3f}"
        if self.keypoint_ap is None:
            return boxes
        return f"{boxes}; keypoint AP {self.keypoint_ap:.3f}, AP50 {self.keypoint_ap50:.3f}"

    def __repr__(self) -> str:
        return f"Evaluation({self.model} on {self.split.name}: {self.headline()})"


def merit(ap: float, keypoint_ap: float | None) -> float:
    """The AP or, with keypoints, the mean of the two."""
    return ap if keypoint_ap is None else (ap + keypoint_ap) / 2


def _point(best: OperatingPoint | None) -> dict[str, float | None]:
    return best._asdict() if best else dict.fromkeys(OperatingPoint._fields)
