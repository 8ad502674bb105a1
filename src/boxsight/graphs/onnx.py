"""Writes a detector as one ONNX file, with its card in the metadata.

The graph takes `images` (B, H, W, 3) and `k`, and gives the fields of `Candidates`.
"""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir
import torch
from onnx import ModelProto
from torch import nn
from torch.export import Dim
from torch.onnx import ONNXProgram

from boxsight.card import METADATA_KEY, Card
from boxsight.detectors.base import Detector
from boxsight.files import atomic_write
from boxsight.graphs.operators import translations
from boxsight.ops.candidates import Candidates

# No size may be 1 or equal to another, or tracing would take that for a rule.
_TRACED_SHAPE = (2, 640, 704, 3)
_TRACED_K = 300


def write_onnx(detector: Detector, card: Card, path: Path) -> None:
    save_graph(_trace(detector, optimise=True).model, card, path)


def trace_output0(network: nn.Module, shape: tuple[int, ...] | None) -> ModelProto:
    """A network in YOLOv5's layout, for one (B, 3, H, W) or else for any."""
    batch, height, width, channels = _TRACED_SHAPE
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            network.eval(),
            (torch.zeros(shape or (batch, channels, height, width)),),
            input_names=["images"],
            output_names=["output0"],
            dynamic_shapes=None if shape else {"images": dict.fromkeys((0, 2, 3), Dim.DYNAMIC)},
            verbose=False,
        )
    assert program is not None
    _forget_this_machine(program.model)
    return program.model_proto


def trace_without_weights(detector: Detector) -> ModelProto:
    """Each weight is a further input, so the optimiser cannot act on its present value."""
    program = _trace(detector, optimise=False)
    graph = program.model.graph
    for name in [name for name in detector.state_dict() if name in graph.initializers]:
        value = graph.initializers.pop(name)
        value.const_value = None
        graph.inputs.append(value)
    with _quiet_exporter():
        program.optimize()
    _forget_this_machine(program.model)
    return program.model_proto


def _trace(detector: Detector, optimise: bool) -> ONNXProgram:
    images = torch.zeros(_TRACED_SHAPE, dtype=torch.uint8)
    free = {"images": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC, 2: Dim.DYNAMIC}, "k": Dim.DYNAMIC}
    # transformers' shape checks would become graph nodes that OpenVINO cannot run.
    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"
    # An output that a model lacks is left out: OpenVINO dies on one of no size.
    leave_out = detector.register_forward_hook(
        lambda _, __, found: [x for x in found if x is not None]
    )
    with _quiet_exporter(), torch.no_grad(), leave_out:
        program = torch.onnx.export(
            detector.eval(),
            (images, _TRACED_K),
            input_names=["images", "k"],
            output_names=Candidates._fields,
            dynamic_shapes=free,
            custom_translation_table=translations(),
            optimize=optimise,
            verbose=False,
        )
    assert program is not None
    return program


def _forget_this_machine(model: onnx_ir.Model) -> None:
    for node in model.graph.all_nodes():  # each holds a stack trace, with this machine's paths
        node.metadata_props.clear()
    model.graph.metadata_props.clear()


def save_graph(model: onnx_ir.Model, card: Card, path: Path) -> None:
    _forget_this_machine(model)
    model.metadata_props[METADATA_KEY] = card.to_json()
    with atomic_write(path) as scratch:
        onnx_ir.save(model, scratch, format="protobuf")


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the exporter's notes on its own internals, which a user cannot act on."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
