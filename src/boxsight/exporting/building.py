"""Makes an export's graph, and writes it in each format."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from boxsight.card import Card
from boxsight.errors import DatasetError
from boxsight.exporting.images import as_input, views
from boxsight.exporting.options import ExportOptions
from boxsight.graphs import editing
from boxsight.graphs.ending import add_nms
from boxsight.inference.networks import openvino
from boxsight.inference.output0 import as_fractions


def finish_graph(
    graph: onnx.ModelProto, card: Card, options: ExportOptions, calibration: Sequence[str]
) -> onnx.ModelProto:
    if not options.output0:
        editing.fix_candidates(graph, options.candidates)
    if options.int8:
        graph = _quantised(graph, card, options, calibration)
    editing.name_axes(graph, card)
    if options.half:
        editing.halve_weights(graph)
    if options.nms:
        add_nms(graph, card, options.most)
    if options.opset:
        graph = editing.with_opset(graph, options.opset)
    editing.describe(graph, card)
    return graph


def write_graph(graph: onnx.ModelProto, path: Path) -> None:
    content = graph.SerializeToString()
    if path.suffix == ".onnx":
        path.write_bytes(content)
    else:
        openvino().save_model(openvino().Core().read_model(content), path, compress_to_fp16=False)


def _quantised(
    graph: onnx.ModelProto, card: Card, options: ExportOptions, paths: Sequence[str]
) -> onnx.ModelProto:
    from boxsight.graphs.quantising import quantise

    inputs = [as_input(pixels, card)[None] for pixels in views(paths, card)]
    if not inputs:
        raise DatasetError("none of the images to calibrate on can be read")
    if not options.output0:
        return quantise(graph, inputs, lambda images: images)
    batch = 1 if options.dynamic else options.batch_size
    return quantise(graph, inputs, lambda images: as_fractions(images.repeat(batch, 0)))
