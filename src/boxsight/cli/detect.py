"""`boxsight detect`."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from cyclopts import Parameter

from boxsight.cli.flags import INPUT, as_flags
from boxsight.cli.model_flags import ModelChoice, ModelFlags
from boxsight.errors import BoxsightError, SettingsError
from boxsight.inference.detections import Detections
from boxsight.inference.options import Options, make_rules
from boxsight.media.drawing import Style
from boxsight.media.sources import SAMPLES, list_images
from boxsight.objects import describe_counts
from boxsight.runs.detect import DetectRun, Saving
from boxsight.terminal import note, progress, say
from boxsight.wording import plural

OptionFlags: Any = as_flags(Options, "Detection", 2)
SavingFlags: Any = as_flags(Saving, "Results", 3)
StyleFlags: Any = as_flags(Style, "Drawing", 4)


@dataclass
class _Tally:
    images: int = 0
    failures: int = 0
    objects: Counter[str] = field(default_factory=Counter)
    damaged: list[str] = field(default_factory=list)

    def add(self, found: Detections) -> None:
        self.images += 1
        self.objects.update(found.counts())
        if found.damage:
            self.damaged.append(f"{found.source} ({found.damage})")

    def fail(self, error: BoxsightError) -> None:
        self.failures += 1
        note(f"error: {error}")


def detect(
    *sources: Annotated[str, Parameter(group=INPUT)],
    source: Annotated[list[str] | None, Parameter(group=INPUT, consume_multiple=True)] = None,
    vid_stride: Annotated[int, Parameter(show=False)] = 1,
    choice: ModelFlags = None,
    options: OptionFlags = None,
    saving: SavingFlags = None,
    style: StyleFlags = None,
) -> int:
    """Find objects in images.

    Args:
        sources: Images, folders, globs or .txt lists. With none, three sample photographs.
        source: The same, as a flag.
    """
    options, saving, style = options or Options(), saving or Saving(), style or Style()
    if vid_stride != 1:
        raise SettingsError("--vid-stride is for video, which cannot be read yet")

    tally = _Tally()
    listing = list_images([*sources, *(source or [])] or [SAMPLES])
    for error in listing.errors:
        tally.fail(error)
    if not (images := list(dict.fromkeys(listing.images))):
        return 1
    detector = (choice or ModelChoice()).load()
    make_rules(options, detector.card)  # a wrong class name should not leave an empty run behind

    started = time.perf_counter()
    points = layout.names if (layout := detector.card.keypoints) else ()
    with DetectRun(images, saving, style, points) as run, progress(len(images), "images") as bar:

        def finish(found: Detections) -> None:
            run.save_files(found)
            bar.update()

        results = detector.stream(images, each=finish, on_error=tally.fail, **asdict(options))
        with closing(results):
            for found in results:
                run.record(found)
                tally.add(found)
    _summarise(tally, time.perf_counter() - started, f"{detector.name}, {detector.precision}")
    say(f"Results are in {run.folder}")
    return 1 if tally.failures else 0


def _summarise(tally: _Tally, seconds: float, model: str) -> None:
    if tally.damaged:
        count = plural(len(tally.damaged), "damaged image")
        note(f"warning: used {count} that could still be read; the first is {tally.damaged[0]}")
    rate = f", {tally.images / seconds:,.0f} a second" if tally.images >= 20 else ""
    failed = f"; {tally.failures:,} failed" if tally.failures else ""
    say(f"{plural(tally.images, 'image')} in {seconds:.1f} s{rate} ({model}){failed}")
    total = tally.objects.total()
    say(f"{plural(total, 'object')}: {describe_counts(tally.objects)}" if total else "No objects")
