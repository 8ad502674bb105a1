"""Converts a foreign checkpoint into a graph that runs without torch."""

from pathlib import Path

from boxsight.errors import ModelError, reason
from boxsight.export.onnx import write_onnx
from boxsight.hub.locate import Checkpoint
from boxsight.weights.huggingface import import_huggingface
from boxsight.weights.yolov5 import import_yolov5


def convert(checkpoint: Checkpoint, output: Path) -> None:
    """Write `checkpoint` to `output` as ONNX."""
    try:
        if checkpoint.path.is_dir():
            write_onnx(*import_huggingface(checkpoint.path, checkpoint.licence), output)
        else:
            write_onnx(*import_yolov5(checkpoint.path), output)
    except (ModelError, ImportError):
        raise
    except Exception as error:  # a foreign file can be wrong in any way, and fail anywhere
        raise ModelError(f"it cannot be converted: {reason(error)}") from error
