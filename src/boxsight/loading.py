"""Loads a model, converting it first if that has not been done."""

import logging
import os
import threading
from pathlib import Path

from boxsight.errors import ModelError, reason
from boxsight.hub.catalog import DEFAULT_MODEL
from boxsight.hub.locate import Checkpoint, locate
from boxsight.inference.compiler import Compiler, Precision, check_precision
from boxsight.inference.model import Model
from boxsight.privacy import disable_telemetry

_log = logging.getLogger("boxsight")
_converting = threading.Lock()  # torch's exporter keeps state for the whole process


def load(model: str | os.PathLike[str] = DEFAULT_MODEL, precision: Precision = "auto") -> Model:
    """Load a model by name, from a YOLOv5 `.pt`, or from a Hugging Face id or folder.

    The first load of a checkpoint converts it, which needs the `torch` extra. Later loads read
    the conversion from the cache, and import no torch.

    `precision` is `bf16`, `fp32` or `auto`: bf16 where the processor has it and the model suits it.
    """
    check_precision(precision)
    try:
        checkpoint = locate(model)
        graph = checkpoint.graph()
        if graph != checkpoint.path and graph.exists():
            try:
                return Model(Compiler(graph, precision), name=os.fspath(model))
            except ModelError:  # the cached conversion is spoilt
                graph.unlink()
        if not graph.exists():
            _convert(checkpoint, graph, os.fspath(model))
        return Model(Compiler(graph, precision), name=os.fspath(model))
    except (ModelError, OSError) as error:
        raise ModelError(f"{model}: {reason(error)}") from error


def _convert(checkpoint: Checkpoint, graph: Path, name: str) -> None:
    disable_telemetry()
    try:
        with _converting:
            if not graph.exists():
                _log.info("Converting %s. This is done once.", name)
                from boxsight.export.convert import convert

                convert(checkpoint, graph)
    except ImportError as error:
        raise ModelError(
            f"converting it needs boxsight's torch extra, which is not installed ({reason(error)})"
        ) from error
