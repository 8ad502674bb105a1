"""Loads a model, converting it first if that has not been done."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from boxsight.card import Card
from boxsight.devices.choice import CPU, check_device, choose_device
from boxsight.errors import ModelError, reason
from boxsight.hub.catalog import DEFAULT_MODEL
from boxsight.hub.locate import Checkpoint, is_graph, locate
from boxsight.inference.compiler import Compiler, Precision, check_precision
from boxsight.inference.engine import openvino_engine
from boxsight.inference.model import Model
from boxsight.privacy import disable_telemetry
from boxsight.settings import check_choice

if TYPE_CHECKING:
    from boxsight.detectors.base import Trainable

_log = logging.getLogger("boxsight")
_converting = threading.Lock()  # torch's exporter keeps state for the whole process


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    precision: Precision = "auto",
    *,
    device: str | int = "auto",
    proposals: bool = False,
) -> Model:
    """Load a model: a name, a file of boxsight's, YOLOv5's or torchvision's, or a Hugging Face id.

    `device` is `cpu`, `cuda`, a GPU's number, `mps` or `auto`: an NVIDIA GPU if there is one. For
    the processor, the first load of a checkpoint converts it, which needs the `torch` extra. Later
    loads read the conversion from the cache, and import no torch.

    `precision` is `bf16`, `fp16`, `fp32` or `auto`: 16 bits where the device and the model suit it.
    With `proposals`, a Faster R-CNN gives its region proposals, as objects of one class.
    """
    check_choice("precision", precision, Precision)
    check_device(device)
    name = os.fspath(model)
    with naming_in_errors(model):
        checkpoint = locate(model)
        if is_graph(checkpoint.path) and str(device).lower() in ("auto", "", "none"):
            device = CPU
        if (device := choose_device(device)) == CPU:
            return Model(openvino_engine(_compiler(checkpoint, name, precision, proposals)), name)
        if is_graph(checkpoint.path):
            raise ModelError(
                f"it runs on the processor; for {device}, give the .safetensors or .pt"
            )
        disable_telemetry()
        from boxsight.devices.engine import torch_engine
        from boxsight.weights.checkpoints import open_to_run

        return Model(torch_engine(*open_to_run(checkpoint, proposals), device, precision), name)


def load_torch(model: str | os.PathLike[str]) -> tuple["Trainable", Card]:
    """Any model but an ONNX file, as a torch module in eval mode, and its card."""
    disable_telemetry()
    with naming_in_errors(model):
        from boxsight.weights.checkpoints import open_checkpoint

        return open_checkpoint(locate(model))


@contextmanager
def naming_in_errors(model: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ModelError(f"this needs boxsight's torch extra ({reason(error)})") from error
    except (ModelError, OSError) as error:
        raise ModelError(f"{model}: {reason(error)}") from error


def _compiler(checkpoint: Checkpoint, name: str, precision: Precision, proposals: bool) -> Compiler:
    check_precision(precision)
    graph = checkpoint.graph(proposals)
    if graph != checkpoint.path and graph.exists():
        try:
            return Compiler(graph, precision)
        except ModelError:  # the cached conversion is spoilt
            graph.unlink(missing_ok=True)
    if not graph.exists():
        _convert(checkpoint, graph, name, proposals)
    return Compiler(graph, precision)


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
