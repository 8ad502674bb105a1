"""The files of a validation run."""

import json
import os
from pathlib import Path

from boxsight.evaluation.report.page import render_report
from boxsight.evaluation.result import Evaluation
from boxsight.evaluation.results_file import encode_results
from boxsight.files import write_whole


def save_evaluation(
    evaluation: Evaluation, folder: str | os.PathLike[str], predictions: bool = False
) -> None:
    """Write `metrics.json` and `report.html`; with `predictions`, `predictions.json` too."""
    folder = Path(folder)
    files = {
        "metrics.json": json.dumps(evaluation.to_dict(), indent=2).encode() + b"\n",
        "report.html": render_report(evaluation).encode(),
    }
    if predictions:
        files["predictions.json"] = encode_results(evaluation.predictions, evaluation.split)
    for name, content in files.items():
        write_whole(folder / name, content)
