"""Converts a checkpoint into a graph that runs without torch."""

from pathlib import Path

from boxsight.graphs.onnx import write_onnx
from boxsight.hub.locate import Checkpoint
from boxsight.weights.checkpoints import blaming_the_checkpoint, open_to_run


def convert(checkpoint: Checkpoint, output: Path, proposals: bool) -> None:
    """Write `checkpoint` to `output` as ONNX: whole or, with `proposals`, its first stage."""
    detector, card = open_to_run(checkpoint, proposals)
    with blaming_the_checkpoint():
        write_onnx(detector, card, output)
