"""`boxsight detect`."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from cyclopts import Parameter

from boxsight.cli.flags import INPUT, as_flags
from boxsight.cli.model_flags import ModelChoice, ModelFlags
from boxsight.devices.team import join_team
from boxsight.errors import BoxsightError
from boxsight.inference.detections import Detections
from boxsight.inference.model import Model
from boxsight.inference.options import Options, make_rules
from boxsight.media.addresses import is_remote, public_name
from boxsight.media.drawing import Style
from boxsight.media.sources import SAMPLES, list_sources
from boxsight.media.video import Playback, count_frames, is_video
from boxsight.objects import describe_counts
from boxsight.ranks import Rank, this_rank
from boxsight.runs.detect import DetectRun, Saving
from boxsight.terminal import note, progress, say
from boxsight.wording import plural

OptionFlags: Any = as_flags(Options, "Detection", 2)
PlaybackFlags: Any = as_flags(Playback, "Video", 3)
SavingFlags: Any = as_flags(Saving, "Results", 4)
StyleFlags: Any = as_flags(Style, "Drawing", 5)


@dataclass
class _Tally:
    images: int = 0
    frames: int = 0
    failures: int = 0
    objects: Counter[str] = field(default_factory=Counter)
    damaged: dict[str, str] = field(default_factory=dict)
    live: dict[str, tuple[int, int]] = field(default_factory=dict)  # frames done, and received

    def add(self, found: Detections) -> None:
        self.images += not found.frame
        self.frames += bool(found.frame)
        self.objects.update(found.counts())
        source = str(found.source)
        if found.damage:
            self.damaged.setdefault(source, found.damage)
        if found.origin and found.origin.live:
            self.live[source] = self.live.get(source, (0, 0))[0] + 1, found.frame or 0

    def __add__(self, other: "_Tally") -> "_Tally":
        return _Tally(
            self.images + other.images,
            self.frames + other.frames,
            self.failures + other.failures,
            self.objects + other.objects,
            self.damaged | other.damaged,
            self.live | other.live,
        )

    def fail(self, error: BoxsightError) -> None:
        self.failures += 1
        note(f"error: {error}")


def detect(
    *sources: Annotated[str, Parameter(group=INPUT)],
    source: Annotated[list[str] | None, Parameter(group=INPUT, consume_multiple=True)] = None,
    choice: ModelFlags = None,
    options: OptionFlags = None,
    playback: PlaybackFlags = None,
    saving: SavingFlags = None,
    style: StyleFlags = None,
) -> int:
    """Find objects in images and video.

    Args:
        sources: Images, videos, folders, globs, .txt lists, camera numbers, or RTSP and HTTP
            addresses. With none, three sample photographs.
        source: The same, as a flag.
    """
    options, playback = options or Options(), playback or Playback()
    tally, team = _Tally(), join_team()
    listing = team.from_first(lambda: list_sources([*sources, *(source or [])] or [SAMPLES]))
    for error in listing.errors if team.rank.leads else ():
        tally.fail(error)
    if not (everything := list(dict.fromkeys(listing.items))):
        return 1
    detector = (choice or ModelChoice()).load_in_turn(team)
    make_rules(options, detector.card)  # a wrong class name should not leave an empty run behind

    started = time.perf_counter()
    points = layout.names if (layout := detector.card.keypoints) else ()
    run = DetectRun(everything, saving or Saving(), style or Style(), points, team)
    items = _share(everything, team.rank)
    try:
        with run, _progress(items, playback) as bar:

            def finish(found: Detections) -> None:
                run.save_files(found)
                bar.update()

            settings = asdict(options) | asdict(playback)
            results = detector.stream(items, each=finish, on_error=tally.fail, **settings)
            with closing(results):
                for found in results:
                    run.record(found)
                    tally.add(found)
    except KeyboardInterrupt:  # which is how a live source is ended
        _summarise(tally, time.perf_counter() - started, detector, run)
        raise
    tally = sum(team.from_all(tally), _Tally())
    _summarise(tally, time.perf_counter() - started, detector, run)
    return 1 if tally.failures else 0


def _share(items: list[str], rank: Rank) -> list[str]:
    """Addresses that differ only in their secrets stay together, where they get their numbers."""
    names = [public_name(item) if is_remote(item) else item for item in items]
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    pairs = zip(items, names, strict=True)
    return [item for item, name in pairs if places[name] % rank.count == rank.number]


def _progress(items: list[str], playback: Playback) -> Any:
    if any(map(is_remote, items)):
        return progress(None, "frames")
    counts = [count_frames(item, playback) for item in items if is_video(item)]
    return progress(len(items) - len(counts) + sum(counts), "frames" if counts else "images")


def _summarise(tally: _Tally, seconds: float, model: Model, run: DetectRun) -> None:
    if tally.damaged and this_rank().leads:
        count = plural(len(tally.damaged), "damaged source" if tally.frames else "damaged image")
        source, damage = next(iter(tally.damaged.items()))
        note(f"warning: used {count} that could still be read; the first is {source} ({damage})")
    for source, (done, received) in tally.live.items():
        say(f"{source}: took {done:,} of its {plural(received, 'frame')}")
    counts = [(tally.images, "image")] * bool(tally.images or not tally.frames)
    counts += [(tally.frames, "frame")] * bool(tally.frames)
    done = tally.images + tally.frames
    rate = f", {done / seconds:,.0f} a second" if done >= 20 else ""
    failed = f"; {tally.failures:,} failed" if tally.failures else ""
    what = " and ".join(plural(*count) for count in counts)
    say(f"{what} in {seconds:.1f} s{rate} ({model.name}, {model.runs_as}){failed}")
    total = tally.objects.total()
    say(f"{plural(total, 'object')}: {describe_counts(tally.objects)}" if total else "No objects")
    say(f"Results are in {run.folder}")
