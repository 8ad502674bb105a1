"""Converts a checkpoint into a graph that runs without torch."""

from dataclasses import replace
from pathlib import Path

from boxsight.card import NmsRule
from boxsight.detectors.base import Detector
from boxsight.graphs.onnx import write_onnx
from boxsight.hub.locate import Checkpoint
from boxsight.weights.checkpoints import blaming_the_checkpoint, open_checkpoint


def convert(checkpoint: Checkpoint, output: Path, proposals: bool) -> None:
    """Write `checkpoint` to `output` as ONNX: whole or, with `proposals`, its first stage."""
    detector: Detector
    detector, card = open_checkpoint(checkpoint)
    if proposals:  # they have been through NMS, and are meant to overlap
        detector = detector.proposer()
        card = replace(card, class_names=("object",), nms=NmsRule(None, True), conf=0.5)
    with blaming_the_checkpoint():
        write_onnx(detector, card, output)
