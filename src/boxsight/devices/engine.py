"""Runs a detector in torch, for the same predictor that OpenVINO serves."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from boxsight.card import Card
from boxsight.detectors.base import Detector
from boxsight.devices.choice import choose_precision, is_out_of_memory, torch_device
from boxsight.devices.passes import Passes, Shape
from boxsight.errors import ModelError, reason
from boxsight.inference.compiler import Precision
from boxsight.inference.engine import Engine
from boxsight.inference.found import Found
from boxsight.inference.schedule import Schedule, by_shape
from boxsight.media.images import Pixels
from boxsight.ranks import usable_cores

_BATCH, _BATCH_PIXELS = 8, 4_000_000
_MOST_LANES = 32


def torch_engine(detector: Detector, card: Card, device: str, precision: Precision) -> Engine:
    precision = choose_precision(precision, device, card.bf16_safe, learning=False)
    megabytes = sum(4 * weight.numel() for weight in detector.parameters()) / 1e6
    try:
        passes = Passes(detector, torch_device(device), precision)
    except RuntimeError as error:
        raise ModelError(f"{device} cannot hold it: {reason(error)}; try --device cpu") from None
    batcher = _Batcher(passes, device)
    schedule = _BatchSchedule(usable_cores(), megabytes)
    return Engine(card, device, precision, schedule, _Door(batcher, 1), _Door(batcher, _BATCH))


class _BatchSchedule(Schedule):
    """Lanes decode and resize, and wait while their images go through the device together."""

    @property
    def lanes(self) -> int:
        return min(self.cores + _BATCH, _MOST_LANES)

    @property
    def window(self) -> int:
        return 2048

    @property
    def worth_specialising(self) -> int:
        return 2 * _BATCH

    def chunks(self, shapes: Sequence[Hashable]) -> Iterator[tuple[list[int], bool]]:
        """One image each, shape after shape, so that the lanes hold one shape at a time."""
        for indices in by_shape(shapes):
            yield from (([index], len(indices) >= self.worth_specialising) for index in indices)


@dataclass(eq=False)
class _Request:
    canvas: Pixels
    shape: Shape
    common: bool
    outcome: Found | BaseException | None = None


class _Batcher:
    """Whoever finds the device free runs its own image, with the waiting ones of that shape."""

    def __init__(self, passes: Passes, device: str) -> None:
        self._passes, self._device = passes, device
        self._most: dict[Shape, int] = {}  # the batch, where memory has run out
        self._waiting: list[_Request] = []
        self._busy = False
        self._changed = threading.Condition()

    def run(self, request: _Request) -> Found:
        with self._changed:
            self._waiting.append(request)
            self._changed.wait_for(lambda: request.outcome is not None or not self._busy)
            if leads := request.outcome is None:
                alike = [other for other in self._waiting if other.shape == request.shape]
                batch = sorted(alike, key=lambda one: one is not request)[: request.shape.batch]
                self._waiting = [other for other in self._waiting if other not in batch]
                self._busy = True
        if leads:
            self._serve(batch)
        if not isinstance(request.outcome, Found):
            raise request.outcome or AssertionError
        return request.outcome

    def _serve(self, batch: list[_Request]) -> None:
        outcomes: list[Found | BaseException]
        first, canvases = batch[0], [one.canvas for one in batch]
        try:
            outcomes = [*self._in_parts(canvases, first.shape, first.common)]
        except BaseException as error:
            outcomes = [error] * len(batch)
        with self._changed:
            for request, outcome in zip(batch, outcomes, strict=True):
                request.outcome = outcome
            self._busy = False
            self._changed.notify_all()

    def _in_parts(self, canvases: list[Pixels], shape: Shape, common: bool) -> list[Found]:
        found: list[Found] = []
        retried, where = False, f"{shape.width}x{shape.height}"
        while rest := canvases[len(found) :]:
            size = self._most.get(shape, shape.batch)
            try:
                found += self._passes.run(rest[:size], shape._replace(batch=size), common)
                continue
            except Exception as error:  # a foreign checkpoint can be wrong in any way
                if not is_out_of_memory(error):
                    problem = f"the model cannot run at {where} on {self._device}"
                    raise ModelError(f"{problem}: {reason(error)}") from error
            freed = self._passes.free_memory()  # here, where the error no longer holds the tensors
            if size == 1 and (retried or not freed):
                raise ModelError(
                    f"{self._device} is out of memory for one image of {where};"
                    " try a smaller --img, --tile, or --device cpu"
                )
            self._most[shape], retried = max(size // 2, 1), size == 1
        return found


@dataclass(frozen=True)
class _Door:
    """A way in to the batcher, for batches of up to `most`. A rare shape goes alone."""

    batcher: _Batcher
    most: int

    def run(self, canvas: Pixels, k: int, specialise: bool) -> Found:
        height, width = canvas.shape[:2]
        batch = min(self.most, max(_BATCH_PIXELS // (height * width), 1)) if specialise else 1
        return self.batcher.run(_Request(canvas, Shape(batch, height, width, k), specialise))
