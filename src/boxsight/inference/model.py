"""A loaded detector, and how it works through images, videos and live sources."""

import os
from collections.abc import (
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sequence,
    Set,
    Sized,
    ValuesView,
)
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from PIL.Image import Image

from boxsight.errors import BoxsightError, ImageError, SourceError
from boxsight.geometry.placement import place
from boxsight.inference.detections import Detections
from boxsight.inference.engine import Engine, Runs
from boxsight.inference.options import Options, Rules, make_rules
from boxsight.inference.predictor import Predictor, is_path
from boxsight.inference.schedule import Streak
from boxsight.media.addresses import is_remote
from boxsight.media.images import ImageLike, read_header
from boxsight.media.live import watch
from boxsight.media.sources import list_sources
from boxsight.media.video import Playback, is_video, read_video
from boxsight.pipeline import Chunk, run_in_order
from boxsight.settings import from_keywords, share_out

Hook = Callable[[Detections], object]
Outcome = Detections | BoxsightError
Outcomes = Generator[Outcome, None, None]
Sources = str | os.PathLike[str] | int | Iterable[ImageLike | int]


class Model:
    """A loaded detector. Make one with `boxsight.load`. Threads may share it."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.name, self.card, self.class_names = name, engine.card, engine.card.class_names
        self.device, self.precision = engine.device, engine.precision
        self._engine, self._schedule, self._predictor = engine, engine.schedule, Predictor(engine)
        self._streak = Streak()

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.class_names)} classes, {self.runs_as})"

    @property
    def runs_as(self) -> str:
        """Its arithmetic, and its device unless that is the processor."""
        return self.precision + f" on {self.device}" * (self.device != "cpu")

    def __call__(self, image: ImageLike, **options: Any) -> Detections:
        """Detect objects in a path, an RGB array or a PIL image, as soon as possible.

        Keywords: `conf`, `iou`, `imgsz`, `max_det`, `classes`, `agnostic_nms`, `tile`.
        """
        if isinstance(image, list | tuple) or (is_path(image) and os.path.isdir(image)):  # noqa: PTH112
            raise ImageError("a call takes one image; for many, use model.stream(...)")
        if is_video(image) or is_remote(image):
            raise ImageError("a video, a camera or an address is for model.stream(...)")
        rules = make_rules(from_keywords(Options, options), self.card)
        return self._predictor.detect(_snapshot(image), rules, self._engine.alone, self._streak)

    def stream(
        self,
        sources: Sources,
        *,
        each: Hook | None = None,
        on_error: Callable[[BoxsightError], object] | None = None,
        **options: Any,
    ) -> Generator[Detections, None, None]:
        """Detect objects in many images or frames on all cores, and yield the results in order.

        `sources` is a file, folder, glob, `.txt` list, address or camera number, or any iterable
        of images and videos. `each` is called with each result on a worker thread, while its
        pixels are in memory: the place for slow work such as saving. An unreadable source does not
        stop the others. Its error goes to `on_error` or, without that, is raised at the end. Other
        keywords are as for a call, and `vid_stride` and `reconnect`.
        """
        chosen, playback = share_out(options, Options, Playback)
        rules = make_rules(chosen, self.card)
        return self.stream_by_rules(sources, rules, each, on_error, playback)

    def stream_by_rules(
        self,
        sources: Sources,
        rules: Rules,
        each: Hook | None,
        on_error: Callable[[BoxsightError], object] | None,
        playback: Playback | None = None,
    ) -> Generator[Detections, None, None]:
        """As `stream`, for validation, which needs rules that options cannot state."""
        problems: Sequence[BoxsightError] = ()
        if isinstance(sources, str | os.PathLike | int):
            listing = list_sources([str(sources) if isinstance(sources, int) else sources])
            sources, problems = listing.items, listing.errors
        elif isinstance(sources, Image) or getattr(sources, "ndim", None) in (2, 3):
            raise ImageError("a stream takes many images; for one, call model(image)")
        elif isinstance(sources, Set | ValuesView):  # such as of cameras, to be watched all at once
            sources = list(sources)
        outcomes = self._outcomes(sources, rules, each, playback or Playback())
        return _sort_out(problems, outcomes, on_error)

    def _outcomes(
        self, sources: Iterable[Any], rules: Rules, each: Hook | None, playback: Playback
    ) -> Outcomes:
        job = partial(self._attempt, rules, each)
        if not (isinstance(sources, Sequence) and all(is_path(s) or is_remote(s) for s in sources)):
            yield from self._in_turn(sources, rules, job, playback)
            return
        remote = [str(source) for source in sources if is_remote(source)]
        files = [source for source in sources if not is_remote(source)] if remote else sources
        for videos, group in groupby(files, is_video):
            if videos or rules.tile:
                yield from self._in_turn(list(group), rules, job, playback)
            else:
                yield from self._by_shape(list(group), rules, job)
        if remote:  # last, as they may never end; and a frame at a time, so that none waits
            streak = Streak()
            with closing(watch(remote, playback)) as frames:
                yield from (job(self._engine.alone, frame, streak) for frame in frames)

    def _runner(self, sources: Iterable[Any]) -> Runs:
        few = isinstance(sources, Sized) and len(sources) < 2 * self._schedule.lanes
        alone = few and not any(map(is_video, sources))  # too few to fill the lanes
        return self._engine.alone if alone else self._engine.shared

    def _in_turn(
        self, sources: Iterable[Any], rules: Rules, job: Callable[..., Outcome], playback: Playback
    ) -> Outcomes:
        # A tiled image fills the lanes by itself, and is large: a second is only being got ready.
        lanes, runner, streak = self._schedule.lanes, self._runner(sources), Streak()
        workers = min(lanes, max(2, lanes // 4)) if rules.tile else lanes
        with closing(_with_frames(sources, playback)) as images:
            singles = ([[(0, partial(job, runner, image, streak))]] for image in images)
            yield from run_in_order(singles, workers, ahead=2 * workers)

    def _by_shape(self, paths: list[Any], rules: Rules, job: Callable[..., Outcome]) -> Outcomes:
        runner, size = self._runner(paths), self._schedule.window

        def chunks(window: list[Any]) -> Iterator[Chunk[Outcome]]:
            shapes = [_canvas_of(path, rules) for path in window]
            for indices, specialise in self._schedule.chunks(shapes):
                yield [(n, partial(job, runner, window[n], specialise)) for n in indices]

        windows = (chunks(paths[start : start + size]) for start in range(0, len(paths), size))
        return run_in_order(windows, self._schedule.lanes, ahead=1)

    def _attempt(
        self, rules: Rules, each: Hook | None, runner: Runs, image: Any, common: bool | Streak
    ) -> Outcome:
        if isinstance(image, SourceError):
            return image
        try:
            detections = self._predictor.detect(image, rules, runner, common)
            if each:
                each(detections)
        except ImageError as error:
            return ImageError(str(error))  # without the traceback, which holds the file's bytes
        return replace(detections, pixels=None) if detections.source else detections


def _canvas_of(path: Any, rules: Rules) -> tuple[int, int] | None:
    try:
        return place(*read_header(path)[:2], rules.resize).canvas
    except ImageError:  # its job will report it
        return None


def _with_frames(sources: Iterable[Any], playback: Playback) -> Generator[Any, None, None]:
    for source in sources:
        if is_remote(source):
            yield from watch([str(source)], playback)
        elif is_video(source):
            yield from read_video(source, playback)
        else:
            yield _snapshot(source)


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
    outcomes: Outcomes,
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
                if outcome.origin:  # so that a list of a video's results stays small
                    outcome.origin.release()
            else:
                report(outcome)
    if errors:
        more = f" (and {len(errors) - 1:,} more)" if errors[1:] else ""
        raise type(errors[0])(f"{errors[0]}{more}")
