"""A detector's graph, traced once and written with any weights.

Tracing takes seconds and writing does not, so training can score the very file that it ships.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import onnx
import onnx_ir
from onnx.checker import ValidationError, check_model
from torch import Tensor

from boxsight.card import Card
from boxsight.detectors.base import Trainable
from boxsight.files import cache_folder, write_whole
from boxsight.graphs.onnx import save_graph, trace_without_weights

_TRACED_BY = ("torch", "torchvision", "timm", "transformers", "onnxscript", "onnx_ir")


class Template:
    """The trace is kept in the cache, for later runs of the same architecture."""

    def __init__(self, detector: Trainable) -> None:
        path = cache_folder("templates") / f"{_identity(detector)}.onnx"
        try:
            check_model(content := path.read_bytes())
        except (OSError, ValueError, ValidationError):  # not there yet, or spoilt
            content = trace_without_weights(detector).SerializeToString()
            with suppress(OSError):  # a cache that cannot be written costs time and nothing else
                write_whole(path, content)
        self._model = onnx_ir.from_proto(onnx.load_from_string(content))
        inputs, names = self._model.graph.inputs, detector.state_dict()
        self._weights = {value.name: value for value in inputs if value.name in names}
        for value in self._weights.values():
            inputs.remove(value)

    def write(self, weights: Mapping[str, Tensor], card: Card, path: Path) -> None:
        for name, value in self._weights.items():
            if name and value.uses():
                value.const_value = onnx_ir.tensor(weights[name].numpy(force=True), name=name)
                self._model.graph.register_initializer(value)
        save_graph(self._model, card, path)


def _identity(detector: Trainable) -> str:
    """Of all that decides the graph: what the detector is built from, and the code that runs."""
    arguments = detector.arguments | {"dropout": 0}
    facts = [type(detector).__name__, arguments, [*map(version, filter(find_spec, _TRACED_BY))]]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:32]
