"""Compiles an exported graph with OpenVINO, and runs it."""

import hashlib
import threading
from collections import OrderedDict
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from boxsight.card import METADATA_KEY, Card
from boxsight.errors import ModelError, SettingsError
from boxsight.files import atomic_write, cache_folder
from boxsight.media.images import Pixels
from boxsight.privacy import disable_telemetry

Precision = Literal["auto", "bf16", "fp32"]

# A graph compiled for one shape is up to a sixth faster, and takes time to load in proportion to
# its size. This many images for each megabyte repay that.
_IMAGES_PER_MEGABYTE = 5
_RESIDENT_GRAPHS = 8


class Found(NamedTuple):
    """One image's K candidates, best first, in the canvas's pixels."""

    boxes: NDArray[np.float32]  # (K, 4)
    scores: NDArray[np.float32]  # (K,)
    labels: NDArray[np.int64]  # (K,)
    ceiling: float  # no candidate that was left out scores more than this


class Fixed(NamedTuple):
    """The one input that a graph is specialised for."""

    height: int
    width: int
    k: int


@cache
def _openvino() -> Any:
    disable_telemetry()
    import openvino

    return openvino


@cache
def _core() -> Any:
    return _openvino().Core()


def resolve_precision(precision: Precision) -> Literal["bf16", "fp32"]:
    """What `precision` means on this processor."""
    if precision not in get_args(Precision):
        raise SettingsError(f"precision must be auto, bf16 or fp32, not {precision!r}")
    has_bf16 = "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if precision == "bf16" and not has_bf16:
        raise SettingsError("this processor has no bf16 instructions; use fp32")
    return "bf16" if has_bf16 and precision != "fp32" else "fp32"


class Graph:
    """A compiled graph, which any number of threads may run."""

    def __init__(self, compiled: Any, streams: int, fixed: Fixed | None) -> None:
        self.fixed = fixed
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(streams):
            self._idle.put(compiled.create_infer_request())

    def run(self, canvas: Pixels, k: int) -> Found:
        inputs = [canvas[None]] if self.fixed else [canvas[None], np.array(k)]
        request = self._idle.get()
        try:
            with _WarmUp():
                outputs = request.infer(inputs, share_inputs=True)
        except RuntimeError as error:
            size = f"{canvas.shape[1]}x{canvas.shape[0]}"
            raise ModelError(f"the model cannot run at {size}: {_cause(error)}") from error
        finally:
            self._idle.put(request)
        boxes, scores, labels, ceiling = (output[0] for output in outputs.to_tuple())
        return Found(boxes, scores, labels, float(ceiling))


class _WarmUp:
    """OpenVINO can deadlock if a process's first inference runs on several threads at once."""

    _lock = threading.Lock()
    _done = False

    def __enter__(self) -> None:
        self._holding = not _WarmUp._done and _WarmUp._lock.acquire()

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._holding:
            _WarmUp._done = _WarmUp._done or error_type is None
            _WarmUp._lock.release()


class Runner:
    """An ONNX file with a card. Each compiled form of it is made once, and cached on disk."""

    def __init__(self, path: Path, precision: Literal["bf16", "fp32"]) -> None:
        self.path, self.precision = path, precision
        with path.open("rb") as file:
            self._folder = cache_folder("compiled") / (
                hashlib.file_digest(file, "sha256").hexdigest()[:32]
            )
        self.worth_fixing = round(_IMAGES_PER_MEGABYTE * max(path.stat().st_size / 1e6, 4))
        self._graphs: OrderedDict[tuple[int, Fixed | None], Graph] = OrderedDict()
        self._lock = threading.Lock()
        self.card = Card.from_json(self._card_text())

    def graph(self, streams: int, fixed: Fixed | None = None) -> Graph:
        """The graph that shares the cores among `streams` images at once."""
        key = streams, fixed
        with self._lock:
            if key not in self._graphs:
                self._graphs[key] = Graph(self._compile(streams, fixed), streams, fixed)
                if len(self._graphs) > _RESIDENT_GRAPHS:
                    self._graphs.popitem(last=False)
            self._graphs.move_to_end(key)
            return self._graphs[key]

    @cached_property
    def _network(self) -> Any:
        try:
            return _core().read_model(self.path)
        except RuntimeError as error:
            raise ModelError("not a readable ONNX file") from error

    def _card_text(self) -> str:
        copy = self._folder / "card.json"  # saves parsing the whole ONNX file
        with suppress(OSError):
            return copy.read_text(encoding="utf-8")
        if not self._network.has_rt_info(["framework", METADATA_KEY]):
            raise ModelError("it has no boxsight card; give the .pt that it was exported from")
        text: str = self._network.get_rt_info(["framework", METADATA_KEY]).astype(str)
        _keep(copy, text.encode())
        return text

    def _compile(self, streams: int, fixed: Fixed | None) -> Any:
        core = _core()
        config = {
            # Always stated: left alone, OpenVINO picks a 16-bit type by itself.
            "INFERENCE_PRECISION_HINT": {"bf16": "bf16", "fp32": "f32"}[self.precision],
            "NUM_STREAMS": streams,
            # Pinned, the streams of different graphs would fight over the first cores.
            "ENABLE_CPU_PINNING": False,
        }
        machine = [
            core.get_property("CPU", name)
            for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        ]
        identity = repr((_openvino().__version__, machine, config, fixed))
        blob = self._folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.blob"
        with suppress(OSError, RuntimeError):  # not there yet, or spoilt
            return core.import_model(blob.read_bytes(), "CPU", config)
        try:
            compiled = core.compile_model(self._specialise(fixed), "CPU", config)
        except RuntimeError as error:
            raise ModelError(f"OpenVINO cannot compile the model: {_cause(error)}") from error
        _keep(blob, compiled.export_model().getbuffer())
        return compiled

    def _specialise(self, fixed: Fixed | None) -> Any:
        network = self._network.clone()
        if fixed:
            k = network.get_parameters()[1]
            k.output(0).replace(_openvino().opset13.constant(np.array(fixed.k)).output(0))
            network.remove_parameter(k)
        height, width = fixed[:2] if fixed else (-1, -1)
        network.reshape({"images": [1, height, width, 3]})
        return network


def _keep(path: Path, content: bytes | memoryview) -> None:
    # A cache that cannot be written costs time and nothing else.
    with suppress(OSError), atomic_write(path) as scratch:
        scratch.write_bytes(content)


def _cause(error: RuntimeError) -> str:
    """OpenVINO lists the source files that an error passed through, and then the cause."""
    return str(error).strip().splitlines()[-1]
