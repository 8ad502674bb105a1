"""Compares what an exported file gives with what its source does."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boxsight.card import Card
from boxsight.errors import ExportError
from boxsight.exporting.options import ExportOptions
from boxsight.exporting.runtimes import Tensors, in_onnx_runtime, in_openvino
from boxsight.inference.found import Found, candidate_names
from boxsight.inference.options import make_rules
from boxsight.inference.output0 import as_fractions, best_of
from boxsight.inference.selection import survivors
from boxsight.media.images import Pixels


class Slack(NamedTuple):
    """How far a candidate may be from the source's, and still be the same one."""

    place: float  # of its box's longer side, for corners and keypoints
    score: float
    share: float  # of the source's best candidates must be found: near ties can fall either way
    compared: int  # in each image


_EXACT, _HALF = Slack(0.002, 0.002, 0.95, 100), Slack(0.03, 0.03, 0.85, 100)
_INT8 = Slack(0.25, 0.3, 0.5, 20)  # that is judged by its AP; this finds a runtime that fails it


def check_parity(
    path: Path, card: Card, options: ExportOptions, images: Pixels, wanted: Sequence[Found]
) -> dict[str, float]:
    """For each runtime that reads the file, the share of `wanted`'s best that it gives."""
    slack = _INT8 if options.int8 else _HALF if options.half else _EXACT
    if not all(np.isfinite(one.scores).all() for one in wanted):
        raise ExportError("its scores are not numbers, so its weights must be spoilt")
    runtimes = {"OpenVINO": in_openvino}
    if path.suffix == ".onnx":
        runtimes = {"ONNX Runtime": in_onnx_runtime, **runtimes}
    shares = {}
    for name, run in runtimes.items():
        if card.layout == "output0":
            outputs = run(path, {"images": as_fractions(images)})
            found = [best_of(rows, options.candidates) for rows in outputs["output0"]]
        else:
            outputs = run(path, {"images": images}, candidate_names(card))
            found = by_image(outputs, card)
        shares[name] = share = _share_found(wanted, found, slack)
        if share < slack.share:
            raise ExportError(f"in {name} it gives only {share:.0%} of its source's best boxes")
        if card.layout == "objects" and not _ends_rightly(outputs, found, card, options):
            raise ExportError(f"in {name} its NMS does not keep the right boxes")
    return shares


def by_image(outputs: Tensors, card: Card) -> list[Found]:
    columns = [outputs[name] for name in candidate_names(card)]
    return [Found(*parts) for parts in zip(*columns, strict=True)]


def _share_found(wanted: Sequence[Found], found: Sequence[Found], slack: Slack) -> float:
    matched = [_matched(a, b, slack) for a, b in zip(wanted, found, strict=True)]
    return float(np.mean(np.concatenate(matched))) if sum(map(len, matched)) else 1.0


def _matched(wanted: Found, found: Found, slack: Slack) -> list[bool]:
    matched = []
    for row in np.flatnonzero(wanted.scores > 0)[: slack.compared]:
        score, box = wanted.scores[row], wanted.boxes[row]
        near = 0.05 + slack.place * (box[2:] - box[:2]).max()
        same = (found.labels == wanted.labels[row]) & (np.abs(found.scores - score) <= slack.score)
        same &= (np.abs(found.boxes - box) <= near).all(1)
        if wanted.keypoints is not None:
            same &= (np.abs(found.keypoints - wanted.keypoints[row])[..., :2] <= near).all((1, 2))
        # Of equal scores that reach to the end of the list, each runtime picks its own.
        tied = len(found.scores) > 0 and score <= found.scores[-1] * (1 + 1e-4) <= score * 1.001
        matched.append(bool(same.any() or tied))
    return matched


def _ends_rightly(
    outputs: Tensors, candidates: Sequence[Found], card: Card, options: ExportOptions
) -> bool:
    """Whether the graph's objects are those that the predictor picks from the same candidates."""
    rules, wanted, found = make_rules(options.detection(), card), [], []
    for image, one in enumerate(candidates):
        kept, real = survivors(one, rules), (image, slice(outputs["count"][image]))
        names = [name for name in Found._fields if name in outputs]
        wanted.append(one._replace(**{name: getattr(one, name)[kept] for name in names}))
        found.append(one._replace(**{name: outputs[name][real] for name in names}))
    both_ways = _share_found(wanted, found, _EXACT), _share_found(found, wanted, _EXACT)
    return min(both_ways) >= _EXACT.share
