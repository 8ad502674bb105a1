"""The model that is exported: its card, its graph, and what it finds."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import onnx

from boxsight.card import Card
from boxsight.errors import ExportError
from boxsight.exporting.options import ExportOptions
from boxsight.exporting.parity import by_image
from boxsight.exporting.runtimes import in_onnx_runtime
from boxsight.hub.locate import Checkpoint, is_graph
from boxsight.inference.found import Found
from boxsight.inference.model import Model
from boxsight.loading import load, load_torch
from boxsight.media.images import Pixels

if TYPE_CHECKING:
    from boxsight.detectors.base import Trainable


class Source:
    """A checkpoint is run in torch. Of a graph that training left, there is only itself to run."""

    def __init__(self, model: str | os.PathLike[str], checkpoint: Checkpoint) -> None:
        self._name, self._checkpoint = model, checkpoint
        graph = is_graph(checkpoint.path)
        detector, self.card = (None, self.model.card) if graph else load_torch(model)
        self._detector: Trainable | None = detector
        self.runtime = "ONNX Runtime" if graph else "torch"

    @cached_property
    def model(self) -> Model:
        return load(self._name, device="cpu")

    def graph(self, card: Card, options: ExportOptions) -> onnx.ModelProto:
        """As it is traced: with `k` as an input, or in YOLOv5's layout."""
        if not options.output0:
            if self.model.card.layout != "candidates" or self._checkpoint.path.suffix == ".xml":
                raise ExportError("it is an export already; give the model that it was made from")
            return onnx.load(self._checkpoint.graph(), "protobuf", load_external_data=False)
        if self._detector is None:
            raise ExportError("--output0 needs the weights that this graph was made from")
        from boxsight.graphs.onnx import trace_output0

        shape = None if options.dynamic else (options.batch_size, 3, *card.resize.size)
        return trace_output0(self._detector.output0(), shape)

    def candidates(self, images: Pixels, k: int) -> list[Found]:
        if self._detector is None:
            inputs = {"images": images, "k": np.array(k)}
            return by_image(in_onnx_runtime(self._checkpoint.path, inputs), self.card)
        import torch

        with torch.no_grad():
            found = self._detector.eval()(torch.from_numpy(images), k)._asdict()
        return by_image({name: x.numpy() for name, x in found.items() if x is not None}, self.card)
