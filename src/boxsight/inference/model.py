"""The predictor: images in, detections out, for every family."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeGuard

import cv2
import numpy as np
from PIL.Image import Image

from boxsight.errors import BoxsightError, ImageError
from boxsight.geometry.placement import place
from boxsight.inference.compiler import Compiler
from boxsight.inference.detections import Detections
from boxsight.inference.options import Options, Rules, make_rules
from boxsight.inference.runner import Runner
from boxsight.inference.schedule import Schedule, Streak
from boxsight.inference.selection import select
from boxsight.media.images import ImageLike, decode, read_header
from boxsight.media.resize import to_canvas
from boxsight.media.sources import list_images
from boxsight.pipeline import Chunk, run_in_order
from boxsight.settings import from_keywords

Hook = Callable[[Detections], object]
Outcome = Detections | BoxsightError


class Model:
    """A loaded detector. Make one with `boxsight.load`. Threads may share it."""

    def __init__(self, compiler: Compiler, name: str) -> None:
        self.name, self.card, self.precision = name, compiler.card, compiler.precision
        self.class_names = self.card.class_names
        cores = cv2.getNumberOfCPUs()  # this allows for affinity and container quotas
        self._schedule = Schedule(cores, compiler.megabytes)
        lanes = self._schedule.lanes
        self._latency = Runner(compiler, lanes=1, threads=cores)
        self._throughput = Runner(compiler, lanes, threads=cores // lanes)
        self._streak = Streak()

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.class_names)} classes, {self.precision})"

    def __call__(self, image: ImageLike, **options: Any) -> Detections:
        """Detect objects in a path, an RGB array or a PIL image, as soon as possible.

        Keywords: `conf`, `iou`, `imgsz`, `max_det`, `classes`, `agnostic_nms`.
        """
        if isinstance(image, list | tuple) or (_is_path(image) and os.path.isdir(image)):  # noqa: PTH112
            raise ImageError("a call takes one image; for many, use model.stream(...)")
        rules = make_rules(from_keywords(Options, options), self.card)
        return self._detect(_snapshot(image), rules, self._latency, self._streak)

    def stream(
        self,
        sources: str | os.PathLike[str] | Iterable[ImageLike],
        *,
        each: Hook | None = None,
        on_error: Callable[[BoxsightError], object] | None = None,
        **options: Any,
    ) -> Generator[Detections, None, None]:
        """Detect objects in many images on all cores, and yield the results lazily, in order.

        `sources` is a file, folder, glob or `.txt` list, or any iterable of images. `each` is
        called with each result on a worker thread, while its pixels are in memory: the place for
        slow work such as saving. An unreadable image does not stop the others. Its error goes to
        `on_error` or, without that, is raised at the end. Other keywords are as for a call.
        """
        rules = make_rules(from_keywords(Options, options), self.card)
        return self.stream_by_rules(sources, rules, each, on_error)

    def stream_by_rules(
        self,
        sources: str | os.PathLike[str] | Iterable[ImageLike],
        rules: Rules,
        each: Hook | None,
        on_error: Callable[[BoxsightError], object] | None,
    ) -> Generator[Detections, None, None]:
        """As `stream`, for validation, which needs rules that options cannot state."""
        problems: Sequence[BoxsightError] = ()
        if isinstance(sources, str | os.PathLike):
            listing = list_images([sources])
            sources, problems = listing.images, listing.errors
        elif isinstance(sources, Image) or getattr(sources, "ndim", None) in (2, 3):
            raise ImageError("a stream takes many images; for one, call model(image)")
        return _sort_out(problems, self._outcomes(sources, rules, each), on_error)

    def _outcomes(
        self, images: Iterable[ImageLike], rules: Rules, each: Hook | None
    ) -> Generator[Outcome, None, None]:
        workers = self._schedule.lanes
        few = isinstance(images, Sized) and len(images) < 2 * workers  # too few to fill the lanes
        job = partial(self._attempt, rules, self._latency if few else self._throughput, each)
        if isinstance(images, Sequence) and all(map(_is_path, images)):
            size = self._schedule.window
            windows = (images[start : start + size] for start in range(0, len(images), size))
            chunked = (self._by_shape(window, rules, job) for window in windows)
            return run_in_order(chunked, workers, ahead=1)
        streak = Streak()
        singles = ([[(0, partial(job, _snapshot(image), streak))]] for image in images)
        return run_in_order(singles, workers, ahead=2 * workers)

    def _by_shape(
        self, paths: Sequence[Any], rules: Rules, job: Callable[..., Outcome]
    ) -> Iterator[Chunk[Outcome]]:
        shapes = [_canvas_of(path, rules) for path in paths]
        for indices, specialise in self._schedule.chunks(shapes):
            yield [(index, partial(job, paths[index], specialise)) for index in indices]

    def _attempt(
        self, rules: Rules, runner: Runner, each: Hook | None, image: Any, common: bool | Streak
    ) -> Outcome:
        try:
            detections = self._detect(image, rules, runner, common)
            if each:
                each(detections)
        except ImageError as error:
            return ImageError(str(error))  # without the traceback, which holds the file's bytes
        return replace(detections, pixels=None) if detections.source else detections

    def _detect(
        self, image: ImageLike, rules: Rules, runner: Runner, common: bool | Streak
    ) -> Detections:
        """`common` says whether this image's shape is, or is a streak that can tell."""
        pixels, damage = decode(image)
        height, width = pixels.shape[:2]
        placement = place(height, width, rules.resize)
        canvas = to_canvas(pixels, placement, rules.resize.antialias)
        if isinstance(common, Streak):
            common = common.extend(placement.canvas) >= self._schedule.worth_specialising
        first_k = self._schedule.first_k(rules.conf)
        found, kept = select(
            lambda k: runner.run(canvas, k, specialise=common and k == first_k), first_k, rules
        )
        file = image if _is_path(image) else getattr(image, "filename", None)
        points = found.keypoints
        return Detections(
            placement.to_original(found.boxes[kept]),
            found.labels[kept],
            found.scores[kept],
            keypoints=None if points is None else placement.points_to_original(points[kept]),
            class_names=self.class_names,
            skeleton=self.card.keypoints.skeleton if self.card.keypoints else (),
            source=os.fspath(image) if _is_path(image) else None,
            file=os.path.abspath(file) if file else None,  # noqa: PTH100
            width=width,
            height=height,
            damage=damage,
            pixels=pixels,
        )


def _canvas_of(path: Any, rules: Rules) -> tuple[int, int] | None:
    try:
        return place(*read_header(path)[:2], rules.resize).canvas
    except ImageError:  # its job will report it
        return None


def _is_path(image: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(image, str | os.PathLike)


def _snapshot(image: Any) -> Any:
    """A copy, since a caller may refill, seek or close its image once it has handed it over."""
    if isinstance(image, Image):
        with suppress(OSError, ValueError):  # decoding will report it
            copy = image.copy()
            copy.filename = getattr(image, "filename", "")  # type: ignore[attr-defined]
            return copy
    return image.copy() if isinstance(image, np.ndarray) else image


def _sort_out(
    problems: Sequence[BoxsightError],
    outcomes: Generator[Outcome, None, None],
    on_error: Callable[[BoxsightError], object] | None,
) -> Generator[Detections, None, None]:
    errors: list[BoxsightError] = []
    report = on_error or errors.append
    for problem in problems:
        report(problem)
    with closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, Detections):
                yield outcome
            else:
                report(outcome)
    if errors:
        more = f" (and {len(errors) - 1:,} more)" if errors[1:] else ""
        raise type(errors[0])(f"{errors[0]}{more}")
