"""Scores a model, or any tool's predictions, on a dataset."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from boxsight.data.dataset import Dataset, Split
from boxsight.data.findings import Kind
from boxsight.data.reader import read_dataset
from boxsight.data.table import Table
from boxsight.errors import SettingsError
from boxsight.evaluation.predict import Scoring, predict
from boxsight.evaluation.result import Evaluation
from boxsight.evaluation.results_file import read_results
from boxsight.files import Location
from boxsight.inference.model import Model
from boxsight.loading import load
from boxsight.settings import from_keywords
from boxsight.team import Team

Results = Sequence[Mapping[str, Any]]


def evaluate(
    subject: Model | Location | Results,
    data: Dataset | Location,
    task: str | None = None,
    **settings: Any,
) -> Evaluation:
    """Score a model, or predictions in COCO's results format, as COCO scores them.

    `subject` is a `Model`, anything that `load` takes, a `.json` file of results, or a list of
    them. `task` names the split: by default `val`, or all of an unsplit dataset. Keywords:
    `imgsz`, `conf`, `iou`, `max_det`, `single_cls`, `tile`.
    """
    scoring = from_keywords(Scoring, settings)
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    split = dataset.split_to_score(task)
    if isinstance(subject, str | os.PathLike) and not os.fspath(subject).lower().endswith(".json"):
        subject = load(subject)
    if isinstance(subject, Model):
        return score_model(subject, dataset, split, scoring)
    return score_results(subject, dataset, split, scoring)


def score_model(
    model: Model,
    dataset: Dataset,
    split: Split,
    scoring: Scoring,
    tick: Callable[[], object] = lambda: None,
    team: Team | None = None,
) -> Evaluation:
    findings = copy.deepcopy(dataset.findings)
    split, table, notes = predict(model, split, scoring, findings, tick, dataset.keypoints, team)
    split, table = _as_one_class(split, table) if scoring.single_cls else (split, table)
    return Evaluation(
        split, table, model=model.name, data=str(dataset.path), notes=notes, findings=findings
    )


def score_results(
    results: Location | Results, dataset: Dataset, split: Split, scoring: Scoring
) -> Evaluation:
    if scoring != Scoring(single_cls=scoring.single_cls):
        raise SettingsError(
            "predictions are scored as they are: imgsz, conf, iou, max-det and tile are for a model"
        )
    table, notes = read_results(results, split)
    split, table = _as_one_class(split, table) if scoring.single_cls else (split, table)
    name = os.fspath(results) if isinstance(results, str | os.PathLike) else "predictions"
    findings = copy.deepcopy(dataset.findings)
    # A missing image does not matter here, unless its size is unknown and so it was left out.
    listed = (path for part in dataset.splits.values() for path in part.paths)
    missing = findings.counts[Kind.MISSING_IMAGE]
    if missing and missing == sum(not Path(path).exists() for path in listed):
        findings.forget(Kind.MISSING_IMAGE)
    return Evaluation(
        split, table, model=name, data=str(dataset.path), notes=notes, findings=findings
    )


def _as_one_class(split: Split, predictions: Table) -> tuple[Split, Table]:
    return split.as_one_class(), replace(predictions, labels=predictions.labels * 0)
