"""Converts a checkpoint into a graph that runs without torch."""

from pathlib import Path

from boxsight.export.onnx import write_onnx
from boxsight.hub.locate import Checkpoint
from boxsight.weights.checkpoints import blaming_the_checkpoint, open_checkpoint


def convert(checkpoint: Checkpoint, output: Path) -> None:
    """Write `checkpoint` to `output` as ONNX."""
    with blaming_the_checkpoint():
        write_onnx(*open_checkpoint(checkpoint), output)
