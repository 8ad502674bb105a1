"""Builds `report.html`: one file, with its data, pictures, style and script inside it."""

import base64
import json
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from boxsight.errors import ImageError
from boxsight.evaluation.result import Evaluation
from boxsight.evaluation.thresholds import confusions, step_of
from boxsight.evaluation.verdicts import Verdict
from boxsight.media.images import encode_image, read_image
from boxsight.media.resize import shrink
from boxsight.pipeline import run_in_order

_WORST_OVERALL, _MOST_IMAGES = 24, 120
_MOST_WRONG_BOXES = 150  # in one picture
_PICTURE_SIDE, _PICTURE_QUALITY = 560, 65
_IOU_50, _IOU_75 = 0, 5


def render_report(evaluation: Evaluation) -> str:
    """The whole page."""
    split, counts = evaluation.split, evaluation.sweep
    curves = evaluation.precision[[_IOU_50, _IOU_75]].clip(0).round(3)
    data = {
        "metrics": evaluation.to_dict(),
        "curves": curves.transpose(2, 0, 1).tolist(),  # class, IoU, recall
        "right": counts.right.tolist(),
        "wrong": counts.wrong.tolist(),
        "costs": {
            kind: np.nan_to_num(gains).round(4).tolist()
            for kind, gains in evaluation.class_costs.items()
        },
        "confusions": confusions(split.truth, evaluation.predictions, evaluation.verdicts).tolist(),
        "images": list(
            run_in_order(
                [
                    [
                        [(place, partial(_image, evaluation, image))]
                        for place, image in enumerate(_worst(evaluation))
                    ]
                ],
                cv2.getNumberOfCPUs(),
                ahead=0,
            )
        ),
    }
    # With no "<" left in it, no name can close the script element.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    page, style, script = (
        Path(__file__).with_name(name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "page.js")
    )
    return page.replace("/*STYLE*/", style).replace("/*SCRIPT*/", script).replace("/*DATA*/", text)


def _worst(evaluation: Evaluation) -> list[int]:
    """The images with the most mistakes at the recommended threshold; then each class's worst."""
    truth, predictions, (kinds, objects) = (
        evaluation.split.truth,
        evaluation.predictions,
        evaluation.verdicts,
    )
    shown = np.asarray(predictions.scores) > (evaluation.best.threshold if evaluation.best else 0)
    missed = ~truth.ignored
    missed[objects[shown & (kinds == Verdict.RIGHT)]] = False
    wrong = shown & (kinds > Verdict.IGNORED)
    images = np.concatenate([truth.images[missed], predictions.images[wrong]])
    labels = np.concatenate([truth.labels[missed], predictions.labels[wrong]])

    def ranked(owners: NDArray[np.int64]) -> list[int]:
        different, mistakes = np.unique(owners, return_counts=True)
        return different[np.argsort(-mistakes, kind="stable")][:_MOST_IMAGES].tolist()

    weakest_first = np.argsort(
        [1 if one.ap is None else one.ap for one in evaluation.classes], kind="stable"
    )
    by_class = [ranked(images[labels == label]) for label in weakest_first[:_MOST_IMAGES]]
    in_turn = [own[rank] for rank in range(_WORST_OVERALL) for own in by_class if own[rank:]]
    # A faultless model still gets pictures, for the slider to act on.
    spare = range(min(len(evaluation.split), _WORST_OVERALL)) if not len(images) else ()
    return list(dict.fromkeys([*ranked(images)[:_WORST_OVERALL], *in_turn, *spare]))[:_MOST_IMAGES]


def _image(evaluation: Evaluation, image: int) -> dict[str, Any]:
    split, (kinds, objects) = evaluation.split, evaluation.verdicts
    own, rows = split.truth.rows(image), evaluation.predictions.rows(image)
    truth, found = split.truth[own], evaluation.predictions[rows]
    scores = np.asarray(found.scores)
    ranked = np.argsort(-scores, kind="stable")
    right = kinds[rows][ranked] == Verdict.RIGHT
    kept = ranked[right | ((~right).cumsum() <= _MOST_WRONG_BOXES)]
    try:
        pixels = shrink(read_image(split.paths[image]), _PICTURE_SIDE)
        picture = base64.b64encode(encode_image(pixels, quality=_PICTURE_QUALITY)).decode()
    except ImageError:  # predictions can be scored without the images
        picture = None
    truth_columns = truth.boxes.round(1), truth.labels, truth.ignored
    found_columns = (
        *(found.boxes.round(1), found.labels, scores.round(2), step_of(scores)),
        *(kinds[rows], objects[rows] - own.start),
    )
    return {
        "name": Path(split.paths[image]).name,
        "size": split.sizes[image].tolist(),
        "picture": picture,
        "truth": list(zip(*(column.tolist() for column in truth_columns), strict=True)),
        "found": list(zip(*(column[kept].tolist() for column in found_columns), strict=True)),
    }
