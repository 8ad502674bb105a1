"""Runs a compiled graph on the processor's cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from boxsight.errors import ModelError
from boxsight.inference.compiler import Compiler, cause
from boxsight.inference.found import Found, candidate_names
from boxsight.inference.networks import Fixed, openvino
from boxsight.inference.output0 import as_fractions, best_of
from boxsight.media.images import Pixels

# OpenVINO can deadlock if a process's first inference runs on several threads at once.
_first_inference = threading.Lock()
_warm = threading.Event()


class Runner:
    """Runs up to `lanes` images at once, each on its caller's thread and with `threads` cores.

    Each lane has its own copy of the graph. OpenVINO's streams would share the weights, but they
    hand every image to another thread, and every stream builds its kernels for every shape.
    """

    def __init__(self, compiler: Compiler, lanes: int, threads: int) -> None:
        self.lanes = lanes
        self._compiler, self._threads = compiler, threads
        self._dense = compiler.card.layout == "output0"
        self._outputs = len(candidate_names(compiler.card))  # the compiler may add more after them
        self._free_lanes = threading.Semaphore(lanes)
        self._idle: list[tuple[Fixed | None, Any]] = []  # the latest used is last
        self._lock = threading.Lock()

    def run(self, canvas: Pixels, k: int, specialise: bool) -> Found:
        """The `k` best candidates. With `specialise`, use a graph built for just this input."""
        height, width = canvas.shape[:2]
        tensor = openvino().Tensor
        # Shared with OpenVINO and not copied, which it allows only for a writeable array.
        image: Any = as_fractions(canvas[None]) if self._dense else canvas[None]
        image = np.require(image, requirements=["C", "W"])
        with self._borrow(Fixed(height, width, k) if specialise else None) as request:
            request.set_input_tensor(0, tensor(image, shared_memory=True))
            if not (specialise or self._dense):
                request.set_input_tensor(1, tensor(np.array(k)))
            try:
                _infer(request)
            except RuntimeError as error:
                message = f"the model cannot run at {width}x{height}: {cause(error)}"
                raise ModelError(message) from error
            outputs = request.output_tensors[: self._outputs]
            if self._dense:
                return best_of(outputs[0].data[0], k)
            boxes, scores, labels, ceiling, *keypoints = (out.data[0].copy() for out in outputs)
        return Found(boxes, scores, labels, float(ceiling), *keypoints)

    @contextmanager
    def _borrow(self, fixed: Fixed | None) -> Iterator[Any]:
        with self._free_lanes:
            request = self._take_idle(fixed)
            if request is None:
                request = self._compiler.compile(self._threads, fixed).create_infer_request()
            yield request
            with self._lock:
                self._idle.append((fixed, request))

    def _take_idle(self, fixed: Fixed | None) -> Any:
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index][0] == fixed:
                    return self._idle.pop(index)[1]
            # A new graph is about to be built, so let the stalest specialised one go.
            specialised = [index for index, (shape, _) in enumerate(self._idle) if shape]
            if len(specialised) > self.lanes:
                del self._idle[specialised[0]]
        return None


def _infer(request: Any) -> None:
    if _warm.is_set():
        request.infer(share_outputs=True)
        return
    with _first_inference:
        request.infer(share_outputs=True)
        _warm.set()
