"""The files of a detect run, laid out as YOLOv5 lays out its own."""

import csv
import errno
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Self, TextIO

import numpy as np
from numpy.typing import NDArray

from boxsight.errors import ImageError, SettingsError, reason
from boxsight.geometry import corners_to_center
from boxsight.inference.detections import Detections
from boxsight.interrupts import uninterrupted
from boxsight.media.addresses import is_remote
from boxsight.media.drawing import Style, draw_in_place
from boxsight.media.images import encode_image
from boxsight.media.recording import VideoWriter
from boxsight.media.sources import RESULTS_FILE
from boxsight.naming import fold, safe_name
from boxsight.runs.folder import Destination
from boxsight.runs.output_names import OutputNames
from boxsight.settings import setting
from boxsight.team import Team

_CROP_GROWTH, _CROP_MARGIN = 1.02, 10  # the context that YOLOv5's crops have
_OF_A_WHOLE_RUN = re.compile(r"detections\.\d+\.jsonl|predictions(\.\d+)?\.csv")


@dataclass(frozen=True)
class Saving(Destination):
    """Which files a run writes, and where."""

    save_txt: bool = setting(False, "Write labels/STEM.txt: class cx cy w h, as fractions.")
    save_conf: bool = setting(False, "End each row of --save-txt with the score.")
    save_crop: bool = setting(False, "Write each object to crops/CLASS/.")
    save_csv: bool = setting(False, "Write predictions.csv.")
    nosave: bool = setting(False, "Do not write annotated images or videos.")


class DetectRun:
    """Writes one run. Any thread may `save_files`; one thread calls `record`, in order."""

    def __init__(
        self,
        sources: Sequence[str],
        saving: Saving,
        style: Style,
        points: Sequence[str] = (),
        team: Team | None = None,
    ) -> None:
        """`sources` are all the team's. `points` are the names of the model's keypoints."""
        self._saving, self._style, self._points = saving, style, points
        self._names = OutputNames(sources)
        self._unrecorded: dict[tuple[str, int], Detections] = {}
        self._videos: dict[str, VideoWriter] = {}
        team = team or Team()
        self._part = f".{team.rank.number}" * (not team.rank.leads)  # in the shared files' names
        self.folder = team.from_first(lambda: self._make_folder(sources))
        deepest = self.folder / "labels" if saving.save_txt else self.folder
        deepest.mkdir(parents=True, exist_ok=True)  # on another machine, the folder is not there

    def _make_folder(self, sources: Sequence[str]) -> Path:
        if self._saving.exist_ok:
            files = [source for source in sources if not is_remote(source)]
            _refuse_own_data(self._saving.wanted("detect"), files)
        self.folder = self._saving.make("detect")
        self._remove_stale_files()
        return self.folder

    def _open_shared(self, name: str) -> TextIO:
        path = self.folder / name
        return _open_text(path.with_stem(path.stem + self._part))

    def __enter__(self) -> Self:
        with ExitStack() as files:
            self._lines = files.enter_context(self._open_shared(RESULTS_FILE))
            if self._saving.save_csv:
                table = files.enter_context(self._open_shared("predictions.csv"))
                self._table = csv.writer(table)
                points = [_as_text(f"{name} {part}") for name in self._points for part in "xyp"]
                when = ["Frame", "Time"] * self._names.has_video
                self._table.writerow(["Image Name", "Prediction", "Confidence", *points, *when])
            self._files = files.pop_all()
        return self

    @uninterrupted()
    def __exit__(self, *_: object) -> None:
        with self._files:
            # Images are not done in order, so a run that is stopped has some still waiting.
            places = {source: place for place, source in enumerate(self._names.stems)}
            for key in sorted(self._unrecorded, key=lambda key: (places[key[0]], key[1])):
                self.record(self._unrecorded[key])

    @uninterrupted()
    def record(self, found: Detections) -> None:
        """Add an image's rows, and a frame itself, to the files that they share."""
        self._unrecorded.pop(_key(found), None)
        if found.frame and not self._saving.nosave:
            self._add_to_video(found)
        self._lines.write(json.dumps(found.to_dict(), ensure_ascii=False) + "\n")
        if self._saving.save_csv:
            image = _as_text(self._names.picture(found))
            when = [found.frame, f"{found.time:.3f}"] if found.frame else ["", ""]
            for item, points in zip(found[::-1], _flat_points(found)[::-1].tolist(), strict=True):
                numbers = (f"{value:.2f}" for value in (item.score, *points))
                row = [image, _as_text(item.name), *numbers]
                self._table.writerow(row + when * self._names.has_video)

    def save_files(self, found: Detections) -> None:
        """Write an image's own files. This draws on its pixels."""
        stem = self._names.stem(found)
        try:
            if self._saving.save_txt and len(found):
                rows = _label_rows(found, self._saving.save_conf)
                _write(self.folder / "labels" / f"{stem}.txt", rows.encode())
            if self._saving.save_crop:
                self._save_crops(found, stem)
            if not self._saving.nosave:
                pixels = np.require(found.image, requirements="W")
                draw_in_place(pixels, found, self._style, found.tile)
                if found.origin and found.frame:
                    found.origin.content = pixels
                else:
                    path = self.folder / self._names.picture(found)
                    _write(path, encode_image(pixels, path.suffix))
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:  # every other image would fail too
                raise
            raise ImageError(f"{found.source}: cannot save its results: {reason(error)}") from error
        self._unrecorded[_key(found)] = replace(found, pixels=None)

    def _add_to_video(self, found: Detections) -> None:
        assert found.source and found.time is not None
        if found.source not in self._videos:
            for source in [name for name in self._videos if name not in self._names.remote]:
                self._videos.pop(source).close()  # files are read one after another
            writer = VideoWriter(self.folder / self._names.picture(found))
            self._videos[found.source] = self._files.enter_context(writer)
        self._videos[found.source].write(found.image, found.time)

    def _save_crops(self, found: Detections, stem: str) -> None:
        pixels, last_number = found.image, Counter[str]()
        for item in found[::-1]:
            folder = self.folder / "crops" / safe_name(item.name)
            folder.mkdir(parents=True, exist_ok=True)
            # STEM, STEM-2, STEM-3, passing over any that is another image's stem.
            number = last_number[fold(folder.name)] = next(
                number
                for number in count(last_number[fold(folder.name)] + 1)
                if number == 1 or not self._names.is_taken(f"{stem}-{number}")
            )
            box = corners_to_center(np.rint(item.box))
            half = (box[2:] * _CROP_GROWTH + _CROP_MARGIN) / 2
            (x1, y1), (x2, y2) = np.array([box[:2] - half, box[:2] + half]).astype(int).clip(0)
            name = f"{stem}.jpg" if number == 1 else f"{stem}-{number}.jpg"
            _write(folder / name, encode_image(pixels[y1:y2, x1:x2]))

    def _remove_stale_files(self) -> None:
        """Remove what an earlier run wrote for these images, since this one may find less."""
        ours = self._names.is_ours
        for path in list(self.folder.iterdir()):
            if _OF_A_WHOLE_RUN.fullmatch(path.name):
                path.unlink()
        if self._saving.save_txt:
            for path in list(self.folder.glob("labels/*.txt")):
                if ours(path.stem):
                    path.unlink()
        if self._saving.save_crop:
            for folder in list(self.folder.glob("crops/*/")):
                present = {path.stem for path in folder.glob("*.jpg")}
                for stem in filter(ours, present):
                    # An image's crops are numbered without gaps, but for other images' stems.
                    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
                    for name in names:
                        if name not in present and not ours(name):
                            break
                        (folder / f"{name}.jpg").unlink(missing_ok=True)


def _key(found: Detections) -> tuple[str, int]:
    return str(found.source), found.frame or 0


def _refuse_own_data(folder: Path, images: Sequence[str]) -> None:
    target = folder.resolve()
    homes = {os.path.dirname(os.path.realpath(image)) for image in images}  # noqa: PTH120
    homes |= {os.path.realpath(parent) for parent in {Path(image).parent for image in images}}
    if any(Path(home).is_relative_to(target) for home in homes):
        raise SettingsError(f"{folder} holds the input images, so results cannot be written there")


def _open_text(path: Path) -> TextIO:
    # Bytes of a file name that are not UTF-8 come out as JSON escapes.
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="", buffering=1)


def _write(path: Path, content: bytes) -> None:
    path.unlink(missing_ok=True)  # so that a link left here is replaced and not written through
    path.write_bytes(content)


def _label_rows(found: Detections, with_scores: bool) -> str:
    """Rows as YOLOv5 writes them: worst first, with corners rounded to whole pixels."""
    assert found.scores is not None
    boxes = corners_to_center(np.rint(found.boxes)) / ([found.width, found.height] * 2)
    points = _flat_points(found)
    points = points / np.resize([found.width, found.height, 1], points.shape[1])
    columns = [found.labels, boxes, points, *[found.scores] * with_scores]
    rows = np.column_stack(columns)[::-1]
    return "".join(" ".join(f"{value:g}" for value in row) + "\n" for row in rows.tolist())


def _flat_points(found: Detections) -> NDArray[np.float32]:
    """x, y and the chance of each keypoint in turn: (N, 3 * P), where P may be 0."""
    points = (
        np.empty((len(found), 0, 3), np.float32) if found.keypoints is None else found.keypoints
    )
    return points.reshape(len(found), 3 * points.shape[1])


def _as_text(cell: str) -> str:
    """Stop a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
