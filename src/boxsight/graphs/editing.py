"""Small changes to a traced graph."""

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

from boxsight.card import METADATA_KEY, Card
from boxsight.errors import ExportError, reason

_SMALLEST_WEIGHT = 1024  # values: tables of anchors and scales are smaller, and must stay exact


def fix_candidates(model: ModelProto, k: int) -> None:
    """Make the input `k` a constant, so that images are all that a program has to give."""
    given = [one for one in model.graph.input if one.name == "k"]
    if not given:
        raise ExportError("it is an export already; give the model that it was made from")
    model.graph.input.remove(given[0])
    model.graph.initializer.append(numpy_helper.from_array(np.array(k, np.int64), "k"))


def name_axes(model: ModelProto, card: Card) -> None:
    """In place of the tracer's symbols, for whoever looks at the file."""
    graph = model.graph
    del graph.value_info[:]  # it would go on using those symbols
    picture = ["batch", "height", "width", ""]
    if card.layout == "output0":
        picture = ["batch", "", "height", "width"]
    rows = ["batch", "candidates"]
    for value, names in [(graph.input[0], picture), *((output, rows) for output in graph.output)]:
        for axis, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
            if name and not axis.HasField("dim_value"):
                axis.dim_param = name


def halve_weights(model: ModelProto) -> None:
    """Store them as float16. They are widened when the file is loaded, so boxes stay exact."""
    casts = []
    for tensor in model.graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        large = values.dtype == np.float32 and values.ndim > 1 and values.size >= _SMALLEST_WEIGHT
        if large and np.abs(values).max() < np.finfo(np.float16).max:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            casts.append(helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    nodes = [*casts, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def with_opset(model: ModelProto, wanted: int) -> ModelProto:
    for node in model.graph.node:
        if node.op_type == "Reshape" and wanted < 14:
            del node.attribute[:]  # `allowzero`, which only a tensor of no size needs
    try:
        model = onnx.version_converter.convert_version(model, max(wanted, 13))
        return model if wanted >= 13 else _before_opset_13(model, wanted)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        cause = reason(error).rpartition("failed: ")[2]
        raise ExportError(f"it cannot be written in opset {wanted}: {cause}") from error


def _before_opset_13(model: ModelProto, wanted: int) -> ModelProto:
    """ONNX has no rule for Resize, whose inputs were not optional, so that is hidden from it."""
    empty = numpy_helper.from_array(np.empty(0, np.float32), "resize.empty")
    for node in (resizes := [node for node in model.graph.node if node.op_type == "Resize"]):
        node.domain, node.input[:] = "hidden", [name or empty.name for name in node.input]
    model.graph.initializer.extend([empty] if resizes else [])
    model.opset_import.append(helper.make_opsetid("hidden", 1))
    model = onnx.version_converter.convert_version(model, wanted)
    model.opset_import.remove(helper.make_opsetid("hidden", 1))
    for node in model.graph.node:
        node.domain = ""
    return model


def describe(model: ModelProto, card: Card) -> None:
    """Put the card in the metadata; for YOLOv5's layout, also what its own files have there."""
    facts = {METADATA_KEY: card.to_json()}
    if card.layout == "output0":
        facts["stride"] = str(card.resize.multiple)
        facts["names"] = str(dict(enumerate(card.class_names)))
    helper.set_model_props(model, facts)
