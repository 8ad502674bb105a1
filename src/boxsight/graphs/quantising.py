"""Turns a graph's network to int8, with NNCF. What decodes its outputs stays in float32."""

import contextlib
import io
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import nncf
from onnx import GraphProto, ModelProto, NodeProto

from boxsight.errors import ExportError, reason

_WEIGHTED = {"Conv", "Gemm", "MatMul"}
# What lies between two layers of a network. Decoding boxes takes other operators too.
_ON_MAPS = {
    *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Mul", "Add"),
    *("Concat", "MaxPool", "AveragePool", "Resize"),
}


def quantise(model: ModelProto, items: Sequence[Any], feed: Callable[[Any], Any]) -> ModelProto:
    """`feed` gives the graph's input for each of `items`, on which the ranges are measured."""
    for number, node in enumerate(model.graph.node):  # NNCF goes by names, and needs them unique
        node.name = f"{node.op_type}_{number}"
    wanted = _network(model.graph)
    others = [node.name for node in model.graph.node if node.name not in wanted]
    nncf.set_log_level(logging.ERROR)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # its progress bars
            return nncf.quantize(
                model,
                nncf.Dataset(items, lambda item: {"images": feed(item)}),
                preset=nncf.QuantizationPreset.MIXED,
                subset_size=len(items),
                ignored_scope=nncf.Scope(names=others, validate=False),
            )
    except (nncf.InternalError, nncf.ValidationError, RuntimeError, LookupError) as error:
        raise ExportError(f"NNCF cannot quantise it: {reason(error)}") from error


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
