"""Scores weights in training as `val` will: through the predictor and, for a CPU, exported."""

import copy
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor
from torch.onnx import OnnxExporterError

from boxsight.data.findings import Findings
from boxsight.devices.choice import CPU
from boxsight.devices.engine import torch_engine
from boxsight.errors import ModelError, reason
from boxsight.evaluation.predict import Scoring, predict
from boxsight.evaluation.result import Evaluation
from boxsight.graphs.template import Template
from boxsight.inference.compiler import Compiler
from boxsight.inference.engine import openvino_engine
from boxsight.inference.model import Model
from boxsight.training.job import Job
from boxsight.validation import score_model

Weights = Mapping[str, Tensor]

_REHEARSED_IMAGES = 24


class Validator:
    """`seconds` is how long a validation is expected to take."""

    def __init__(self, job: Job, name: str) -> None:
        self._job, self._name = job, name
        try:
            self._template = Template(job.detector)
        except OnnxExporterError as error:
            cause = reason(error.__cause__ or error)
            raise ModelError(f"{job.plan.model} cannot be exported to ONNX: {cause}") from error
        self.seconds = 0.0
        self._twin = None if job.device == CPU else copy.deepcopy(job.detector)

    def export(self, weights: Weights, path: Path) -> None:
        self._template.write(weights, self._job.card, path)

    def score(self, weights: Weights) -> Evaluation:
        started = time.monotonic()
        with self._model(weights) as model:
            evaluation = score_model(model, self._job.dataset, self._job.splits.val, Scoring())
        self.seconds = time.monotonic() - started
        return evaluation

    def rehearse(self, weights: Weights) -> None:
        """Set `seconds` from a few images, so that a time budget can leave room for them all."""
        val, started = self._job.splits.val, time.monotonic()
        sample = val.subset(range(0, len(val), -(-len(val) // _REHEARSED_IMAGES)))
        ticks: list[float] = []
        with self._model(weights) as model:
            predict(model, sample, Scoring(), Findings(), lambda: ticks.append(time.monotonic()))
        each = (ticks[-1] - ticks[0]) / max(len(ticks) - 1, 1)
        self.seconds = time.monotonic() - started + each * (len(val) - len(sample))

    @contextmanager
    def _model(self, weights: Weights) -> Iterator[Model]:
        if self._twin:
            self._twin.load_state_dict(weights)
            # Made anew, so that its CUDA graphs' memory is training's again afterwards.
            engine = torch_engine(self._twin, self._job.card, self._job.device, "auto")
            yield Model(engine, self._name)
            return
        with tempfile.TemporaryDirectory() as scratch:  # the user's cache would only fill up
            path = Path(scratch, "model.onnx")
            self.export(weights, path)
            yield Model(openvino_engine(Compiler(path, "auto", cache=Path(scratch))), self._name)
