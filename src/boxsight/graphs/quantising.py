"""Turns a graph's network to int8, with NNCF. What decodes its outputs stays in float32."""

import contextlib
import io
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper
from onnxscript.optimizer import optimize

from boxsight.errors import ExportError, reason

_ANY_SIZE = 2**31
_WEIGHTED = {"Conv", "Gemm", "MatMul"}
# What lies between two layers of a network. Decoding boxes takes other operators too.
_ON_MAPS = {
    *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Mul", "Add"),
    *("Concat", "MaxPool", "AveragePool", "Resize"),
}


def quantise(model: ModelProto, items: Sequence[Any], feed: Callable[[Any], Any]) -> ModelProto:
    """`feed` gives the graph's input for each of `items`, on which the ranges are measured."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF looks for CUDA
    import nncf

    # NNCF needs each layer's weights as one constant, with its batch norm folded in.
    model = optimize(model, input_size_limit=_ANY_SIZE, output_size_limit=_ANY_SIZE)
    for number, node in enumerate(model.graph.node):  # NNCF goes by names, and needs them unique
        node.name = f"{node.op_type}_{number}"
    wanted = _network(model.graph)
    others = [node.name for node in model.graph.node if node.name not in wanted]
    nncf.set_log_level(logging.ERROR)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # its progress bars
            model = nncf.quantize(
                model,
                nncf.Dataset(items, lambda item: {"images": feed(item)}),
                preset=nncf.QuantizationPreset.MIXED,
                subset_size=len(items),
                ignored_scope=nncf.Scope(names=others, validate=False),
            )
    except (nncf.InternalError, nncf.ValidationError, RuntimeError, LookupError) as error:
        raise ExportError(f"NNCF cannot quantise it: {reason(error)}") from error
    _make_unsigned(model.graph)
    return model


def _make_unsigned(graph: GraphProto) -> None:
    """The same activations as uint8. OpenVINO adds int8 ones wrongly if they have a zero point."""
    activations = {node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    steps = [node for node in graph.node if activations & {node.output[0], *node.input[:1]}]
    zero_points = {node.input[2] for node in steps}
    for tensor in graph.initializer:
        if tensor.name in zero_points and tensor.data_type == TensorProto.INT8:
            shifted = numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(shifted, np.uint8), tensor.name))


def _network(graph: GraphProto) -> set[str]:
    """The layers that lead on to another, and what lies between them."""
    weights = {tensor.name for tensor in graph.initializer}
    layers = [n for n in graph.node if n.op_type in _WEIGHTED and n.input[1] in weights]
    makers = {name: [node] for node in graph.node for name in node.output}
    users = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            users[name].append(node)

    def reached(beside: Callable[[NodeProto], list[NodeProto]]) -> set[str]:
        seen, queue = set[str](), list(layers)
        while queue:
            for node in beside(queue.pop()):
                if node.name not in seen and node.op_type in _ON_MAPS | _WEIGHTED:
                    seen.add(node.name)
                    queue += [node] * (node.op_type in _ON_MAPS)
        return seen

    before = reached(lambda node: [n for name in node.input for n in makers.get(name, ())])
    after = reached(lambda node: [n for name in node.output for n in users[name]])
    return before & (after | {node.name for node in layers})
