"""An export's score and speed, beside its source's."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from boxsight.data.dataset import Dataset, Split
from boxsight.errors import ExportError
from boxsight.evaluation.predict import Scoring
from boxsight.evaluation.result import Evaluation
from boxsight.exporting.options import ExportOptions
from boxsight.inference.model import Model
from boxsight.media.images import read_image
from boxsight.terminal import progress
from boxsight.validation import score_model

_TURNS, _TURN_SECONDS = 8, 0.2
_CLEAR_GAIN = 1.05  # less is within the noise of so short a timing


@dataclass(frozen=True)
class Comparison:
    """Both as boxsight runs them by default. Times are of one image, in memory, on every core."""

    source: Evaluation
    export: Evaluation
    source_precision: str
    source_milliseconds: float
    milliseconds: float

    @property
    def faster(self) -> bool:
        return self.source_milliseconds > _CLEAR_GAIN * self.milliseconds

    def scores(self) -> dict[str, tuple[float, float]]:
        """The source's and the export's, in points."""
        pairs = {
            "AP": (self.source.ap, self.export.ap),
            "keypoint AP": (self.source.keypoint_ap, self.export.keypoint_ap),
        }
        return {k: (100 * a, 100 * (b or 0)) for k, (a, b) in pairs.items() if a is not None}


def score(model: Model, dataset: Dataset, split: Split, options: ExportOptions) -> Evaluation:
    with progress(len(split), "images") as bar:
        scoring = Scoring(options.imgsz, tile=options.tile, single_cls=_is_single(model, split))
        return score_model(model, dataset, split, scoring, bar.update)


def compare(
    source: Model, export: Model, before: Evaluation, after: Evaluation, options: ExportOptions
) -> Comparison:
    pixels = read_image(after.split.paths[0])
    settings = {name: getattr(options, name) for name in ("imgsz", "conf", "iou", "tile")}
    calls = [partial(model, pixels, **settings) for model in (source, export)]
    # They take turns, so that a busy machine slows both. The first half is for compiling.
    turns = [list(map(_milliseconds, calls)) for _ in range(_TURNS)][_TURNS // 2 :]
    times = map(statistics.median, zip(*turns, strict=True))
    return Comparison(before, after, source.precision, *times)


def require_a_score(source: Evaluation, tolerance: float) -> None:
    """A model that scores next to nothing could be ruined within the tolerance."""
    if 100 * source.ap < min(max(2 * tolerance, 1.0), 5.0):
        raise ExportError(
            f"it scores only {100 * source.ap:.1f} AP on {source.data}, so that cannot show what"
            " int8 loses; give a dataset that the model is for"
        )


def require_accuracy(comparison: Comparison, tolerance: float) -> None:
    for name, (before, after) in comparison.scores().items():
        if before - after > tolerance:
            advice = (
                "the calibration images may be unlike those that it is scored on"
                if after < before / 2
                else "try more --calibration images, or accept it with a larger --tolerance"
            )
            raise ExportError(
                f"int8 takes its {name} from {before:.2f} to {after:.2f}, and it may lose"
                f" {tolerance:g}; {advice}"
            )


def _is_single(model: Model, split: Split) -> bool:
    """Whether it was trained with all classes as one."""
    return model.class_names == split.as_one_class().class_names != split.class_names


def _milliseconds(call: Callable[[], object]) -> float:
    times, end = list[float](), time.perf_counter() + _TURN_SECONDS
    while (started := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
