"""The predictor: images in, detections out, for every family."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from boxsight.card import Card
from boxsight.errors import BoxsightError, ImageError
from boxsight.geometry.placement import place
from boxsight.inference.detections import Detections
from boxsight.inference.options import Options, Rules, make_rules
from boxsight.inference.pipeline import Batch, run_in_order
from boxsight.inference.runner import Fixed, Found, Graph, Runner
from boxsight.inference.selection import first_k, select
from boxsight.media.images import ImageLike, decode, read_size
from boxsight.media.resize import to_canvas
from boxsight.media.sources import list_images

Hook = Callable[[Detections], object]
Outcome = Detections | BoxsightError

# Each stream holds its own activations, so a large machine gives each several cores instead.
_MAX_STREAMS = 16
# Files are run grouped by input shape, within windows of this many: a change of shape is costly.
_WINDOW = 512


class Model:
    """A loaded detector. Make one with `boxsight.load`. Threads may share it."""

    def __init__(self, runner: Runner, name: str) -> None:
        self.name = name
        self._runner = runner
        self._streak = _Streak()

    @property
    def card(self) -> Card:
        return self._runner.card

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.card.class_names

    @property
    def precision(self) -> str:
        return self._runner.precision

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.class_names)} classes, {self.precision})"

    def __call__(self, image: ImageLike, **options: Any) -> Detections:
        """Detect objects in a path, an RGB array or a PIL image, as soon as possible.

        Keywords: `conf`, `iou`, `imgsz`, `max_det`, `classes`, `agnostic_nms`.
        """
        if isinstance(image, list | tuple) or (_is_path(image) and os.path.isdir(image)):  # noqa: PTH112
            raise ImageError("a call takes one image; for many, use model.stream(...)")
        rules = make_rules(Options.from_keywords(options), self.card)
        return self._detect(image, rules, streams=1, streak=self._streak)

    def stream(
        self,
        sources: str | os.PathLike[str] | Iterable[ImageLike],
        *,
        each: Hook | None = None,
        on_error: Callable[[BoxsightError], object] | None = None,
        **options: Any,
    ) -> Iterator[Detections]:
        """Detect objects in many images on all cores, and yield the results lazily, in order.

        `sources` is a file, folder, glob or `.txt` list, or any iterable of images. `each` is
        called with each result on a worker thread, while its pixels are in memory: the place for
        slow work such as saving. An unreadable image does not stop the others. Its error goes to
        `on_error` or, without that, is raised at the end. Other keywords are as for a call.
        """
        rules = make_rules(Options.from_keywords(options), self.card)
        problems: Sequence[BoxsightError] = ()
        if isinstance(sources, str | os.PathLike):
            listing = list_images([sources])
            sources, problems = listing.images, listing.errors
        return _sort_out(problems, self._outcomes(sources, rules, each), on_error)

    def _outcomes(
        self, images: Iterable[ImageLike], rules: Rules, each: Hook | None
    ) -> Iterator[Outcome]:
        cores = cv2.getNumberOfCPUs()  # this allows for affinity and container quotas
        streams = min(cores, _MAX_STREAMS)
        if isinstance(images, Sized) and len(images) < 2 * streams:
            streams = 1  # too few to fill the streams, so each image gets all the cores
        job = partial(self._attempt, rules=rules, streams=streams, each=each)
        if isinstance(images, Sequence) and all(map(_is_path, images)):
            windows = (images[start : start + _WINDOW] for start in range(0, len(images), _WINDOW))
            grouped = (self._by_shape(window, job, rules, streams) for window in windows)
            return run_in_order(grouped, cores, ahead=1)
        streak = _Streak()
        # Copied now, since a camera loop may fill the same array again before a worker reads it.
        singles = ([(0, partial(job, _snapshot(image), streak=streak))] for image in images)
        return run_in_order(singles, cores, ahead=2 * cores)

    def _by_shape(
        self, paths: Sequence[Any], job: Callable[..., Outcome], rules: Rules, streams: int
    ) -> Batch[Outcome]:
        groups: dict[tuple[int, int] | None, list[int]] = defaultdict(list)
        for index, path in enumerate(paths):
            try:
                groups[place(*read_size(path), rules.resize).canvas].append(index)
            except ImageError:  # its job will report it
                groups[None].append(index)
        for canvas, indices in groups.items():
            # Loaded here, while the workers are busy with the group before.
            graph = self._graph(streams, canvas, len(indices), rules) if canvas else None
            yield from ((index, partial(job, paths[index], graph=graph)) for index in indices)

    def _graph(self, streams: int, canvas: tuple[int, int], uses: int, rules: Rules) -> Graph:
        fix = uses >= self._runner.worth_fixing
        return self._runner.graph(streams, Fixed(*canvas, first_k(rules.conf)) if fix else None)

    def _attempt(self, image: ImageLike, each: Hook | None, **arguments: Any) -> Outcome:
        try:
            detections = self._detect(image, **arguments)
            if each:
                each(detections)
        except ImageError as error:
            return ImageError(str(error))  # without the traceback, which holds the file's bytes
        return replace(detections, pixels=None) if detections.source else detections

    def _detect(
        self,
        image: ImageLike,
        rules: Rules,
        streams: int,
        graph: Graph | None = None,
        streak: "_Streak | None" = None,
    ) -> Detections:
        pixels, damage = decode(image)
        height, width = pixels.shape[:2]
        placement = place(height, width, rules.resize)
        canvas = to_canvas(pixels, placement, rules.resize.antialias)
        uses = streak.extend(placement.canvas) if streak else 1
        planned = graph or self._graph(streams, placement.canvas, uses, rules)

        def find(k: int) -> Found:
            fits = planned.fixed in (None, (*placement.canvas, k))
            return (planned if fits else self._runner.graph(streams)).run(canvas, k)

        found, kept = select(find, rules)
        return Detections(
            placement.to_original(found.boxes[kept]),
            found.labels[kept],
            found.scores[kept],
            class_names=self.class_names,
            source=os.fspath(image) if isinstance(image, str | os.PathLike) else None,
            width=width,
            height=height,
            damage=damage,
            pixels=pixels,
        )


class _Streak:
    """Counts how many images in a row have had the same input shape."""

    def __init__(self) -> None:
        self._last: tuple[tuple[int, int] | None, int] = None, 0

    def extend(self, canvas: tuple[int, int]) -> int:
        last, count = self._last
        self._last = canvas, (count := count + 1 if canvas == last else 1)
        return count


def _is_path(image: object) -> bool:
    return isinstance(image, str | os.PathLike)


def _snapshot(image: Any) -> Any:
    return image.copy() if isinstance(image, np.ndarray) else image


def _sort_out(
    problems: Sequence[BoxsightError],
    outcomes: Iterator[Outcome],
    on_error: Callable[[BoxsightError], object] | None,
) -> Iterator[Detections]:
    errors: list[BoxsightError] = []
    report = on_error or errors.append
    for problem in problems:
        report(problem)
    for outcome in outcomes:
        if isinstance(outcome, Detections):
            yield outcome
        else:
            report(outcome)
    if errors:
        more = f" (and {len(errors) - 1:,} more)" if errors[1:] else ""
        raise type(errors[0])(f"{errors[0]}{more}")
