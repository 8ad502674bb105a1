"""A detector's forward pass on a device, from images in the host's memory to candidates there."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from boxsight.detectors.base import Detector
from boxsight.devices.choice import autocast
from boxsight.devices.recording import RECORDING, record, rehearse
from boxsight.inference.compiler import Precision
from boxsight.inference.found import Found
from boxsight.media.images import Pixels

_KEPT = 24  # shapes whose buffers and CUDA graph are held on to


class Shape(NamedTuple):
    batch: int
    height: int
    width: int
    k: int


class _Recorded(NamedTuple):
    graph: torch.cuda.CUDAGraph
    images: Tensor
    outputs: list[Tensor]


class Passes:
    """For one thread at a time."""

    def __init__(self, detector: Detector, device: torch.device, precision: Precision) -> None:
        self._detector = detector.to(device).to(memory_format=torch.channels_last).eval()
        self._device, self._precision = device, precision
        self._cuda = device.type == "cuda"
        self._kept: dict[Shape, tuple[Tensor, _Recorded | None]] = {}  # the latest used is last

    @torch.no_grad()
    def run(self, canvases: Sequence[Pixels], shape: Shape, common: bool) -> list[Found]:
        """A batch that is not full is run as a full one, so no result depends on its company."""
        with torch.cuda.device(self._device if self._cuda else -1):
            staged, recorded = self._ready(shape, common)
            for row, canvas in zip(staged.numpy(), canvases, strict=False):
                np.copyto(row, canvas)
            if recorded:
                recorded.images.copy_(staged, non_blocking=True)
                recorded.graph.replay()
                outputs = recorded.outputs
            else:
                outputs = self._forward(staged.to(self._device, non_blocking=self._cuda), shape.k)
            columns = [output[: len(canvases)].cpu().numpy() for output in outputs]
        return [Found(*parts) for parts in zip(*columns, strict=True)]

    def free_memory(self) -> bool:
        """Gives whether any was held."""
        held = bool(self._kept)
        self._kept.clear()
        if self._device.type != "cpu":
            with RECORDING:
                torch.get_device_module(self._device).empty_cache()
        return held

    def _forward(self, images: Tensor, k: int) -> list[Tensor]:
        with autocast(self._device, self._precision):
            found = [part for part in self._detector(images, k) if part is not None]
        return [part.float() if part.is_floating_point() else part for part in found]

    def _ready(self, shape: Shape, common: bool) -> tuple[Tensor, _Recorded | None]:
        if not (ready := self._kept.pop(shape, None)):
            staged = torch.zeros((*shape[:3], 3), dtype=torch.uint8, pin_memory=self._cuda)
            if not common:
                return staged, None
            if len(self._kept) == _KEPT:
                del self._kept[next(iter(self._kept))]
            replayable = self._cuda and self._detector.runs_without_host
            ready = staged, self._record(staged, shape.k) if replayable else None
        self._kept[shape] = ready
        return ready

    def _record(self, staged: Tensor, k: int) -> _Recorded:
        images = staged.to(self._device)
        forward = partial(self._forward, images, k)
        rehearse(forward)
        others = (recorded.graph for _, recorded in self._kept.values() if recorded)
        graph, outputs = record(forward, beside=next(others, None))
        return _Recorded(graph, images, outputs)
