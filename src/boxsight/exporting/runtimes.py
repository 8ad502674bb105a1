"""Runs a whole file on a batch, as another program would."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from boxsight.errors import ExportError, reason
from boxsight.inference.compiler import cause
from boxsight.inference.networks import openvino

Tensors = Mapping[str, Any]

_ONLY_FATAL = 4  # ONNX Runtime's level for its log; an error is raised as well


def in_onnx_runtime(path: Path, inputs: Tensors, inner: Sequence[str] = ()) -> Tensors:
    """The outputs by name, and the `inner` tensors too."""
    model = onnx.load(path, load_external_data=False)
    names = [output.name for output in model.graph.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in inner if n not in names)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        values = session.run(None, dict(inputs))
    except Exception as error:  # its errors share no narrower class
        raise ExportError(f"ONNX Runtime cannot run it: {reason(error)}") from error
    return dict(zip((output.name for output in model.graph.output), values, strict=True))


def in_openvino(path: Path, inputs: Tensors, inner: Sequence[str] = ()) -> Tensors:
    core = openvino().Core()
    try:
        network = core.read_model(path)
        names = {name for output in network.outputs for name in output.get_names()}
        network.add_outputs([name for name in inner if name not in names])
        found = core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs)
    except RuntimeError as error:
        raise ExportError(f"OpenVINO cannot run it: {cause(error)}") from error
    return {name: value for output, value in found.items() for name in output.get_names()}
