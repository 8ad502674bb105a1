"""Loads a model, converting it first if that has not been done."""

import logging
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from boxsight.card import Card
from boxsight.errors import ModelError, reason
from boxsight.hub.catalog import DEFAULT_MODEL
from boxsight.hub.locate import Checkpoint, locate
from boxsight.inference.compiler import Compiler, Precision, check_precision
from boxsight.inference.model import Model
from boxsight.privacy import disable_telemetry

if TYPE_CHECKING:
    from boxsight.detectors.base import Trainable

_log = logging.getLogger("boxsight")
_converting = threading.Lock()  # torch's exporter keeps state for the whole process


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    precision: Precision = "auto",
    *,
    proposals: bool = False,
) -> Model:
    """Load a model by name, from a YOLOv5 `.pt`, or from a Hugging Face id or folder.

    The first load of a checkpoint converts it, which needs the `torch` extra. Later loads read
    the conversion from the cache, and import no torch.

    `precision` is `bf16`, `fp32` or `auto`: bf16 where the processor has it and the model suits it.
    With `proposals`, a Faster R-CNN gives its region proposals, as objects of one class.
    """
    check_precision(precision)
    try:
        checkpoint = locate(model)
        graph = checkpoint.graph(proposals)
        if graph != checkpoint.path and graph.exists():
            try:
                return Model(Compiler(graph, precision), name=os.fspath(model))
            except ModelError:  # the cached conversion is spoilt
                graph.unlink()
        if not graph.exists():
            _convert(checkpoint, graph, os.fspath(model), proposals)
        return Model(Compiler(graph, precision), name=os.fspath(model))
    except (ModelError, OSError) as error:
        raise ModelError(f"{model}: {reason(error)}") from error


def load_torch(model: str | os.PathLike[str]) -> tuple["Trainable", Card]:
    """Any model but an ONNX file, as a torch module in eval mode, and its card."""
    disable_telemetry()
    try:
        from boxsight.weights.checkpoints import open_checkpoint

        return open_checkpoint(locate(model))
    except ImportError as error:
        raise ModelError(f"this needs boxsight's torch extra ({reason(error)})") from error
    except (ModelError, OSError) as error:
        raise ModelError(f"{model}: {reason(error)}") from error


def _convert(checkpoint: Checkpoint, graph: Path, name: str, proposals: bool) -> None:
    disable_telemetry()
    try:
        with _converting:
            if not graph.exists():
                _log.info("Converting %s. This is done once.", name)
                from boxsight.graphs.convert import convert

                convert(checkpoint, graph, proposals)
    except ImportError as error:
        raise ModelError(
            f"converting it needs boxsight's torch extra, which is not installed ({reason(error)})"
        ) from error
