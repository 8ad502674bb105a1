"""The rows of YOLO's label files."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from boxsight.data.table import Table
from boxsight.data.text import fault, number, read_text
from boxsight.errors import DatasetError
from boxsight.geometry import center_to_corners

MAX_CLASSES = 100_000

_LARGEST_FRACTION = 1.5  # a box may spill over the edge, but not by half an image
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass
class Rows:
    """The numbers of many files, end to end, with each row's length, image and line."""

    names: Sequence[str] | None
    files: dict[int, str] = field(default_factory=dict)
    values: "array[float]" = field(default_factory=lambda: array("d"))
    lengths: "array[int]" = field(default_factory=lambda: array("q"))
    images: "array[int]" = field(default_factory=lambda: array("q"))
    lines: "array[int]" = field(default_factory=lambda: array("q"))

    def read(self, path: str, image: int) -> None:
        self.files[image] = path
        values: list[float] = []
        passed_over = None
        for line, text in enumerate(read_text(path).splitlines(), 1):
            try:
                row = list(map(float, text.split()))
            except ValueError:
                row = []
            if len(row) < 5:
                if not (text := text.partition("#")[0].strip(" \t,;")):
                    continue
                try:
                    row = self._loose_row(text)
                except ValueError as error:
                    # Words above the first row are a title or a header.
                    if (
                        values
                        or _NUMBER.fullmatch(re.split(r"[\s;]", text)[0])
                        or len(_NUMBER.findall(text)) > 3
                    ):
                        raise fault(path, line, str(error)) from error
                    passed_over = passed_over or fault(path, line, str(error))
                    continue
            values += row
            self.lengths.append(len(row))
            self.images.append(image)
            self.lines.append(line)
        if passed_over and not values:
            raise passed_over
        self.values.fromlist(values)

    def _loose_row(self, text: str) -> list[float]:
        """A row with other separators, decimal commas, or a class by name."""
        cells = [cell.strip(',"') for cell in re.split(r"[\s;|]+", text)]
        if len(cells) < 5:
            cells = [cell.strip(' "') for cell in text.split(",")]
        if len(cells) < 5:
            raise ValueError(f"a row is a class and four numbers, not {text[:60]!r}")
        if self.names and cells[0] in self.names and not cells[0].isdecimal():
            cells[0] = str(self.names.index(cells[0]))
        return [number(cell, "a value" if at else "the class") for at, cell in enumerate(cells)]

    def fault(self, row: int | np.intp, cause: str) -> DatasetError:
        return fault(self.files[self.images[row]], self.lines[row], cause)

    def guess_keypoints(self) -> tuple[int, int] | None:
        """For a folder with no `kpt_shape`: rows that are a box and its points, not a polygon."""
        if len(set(self.lengths)) != 1 or (extra := self.lengths[0] - 5) < 2:
            return None
        rows = np.asarray(self.values).reshape(len(self.lengths), -1)
        if extra % 3 == 0 and np.isin(rows[:, 7::3], (0, 1, 2)).all() and rows[:, 7::3].any():
            return extra // 3, 3
        if extra % 2 == 0 and extra > 4:
            offsets = np.abs(rows[:, 5:].reshape(len(rows), -1, 2) - rows[:, None, 1:3])
            inside = (offsets <= rows[:, None, 3:5] * 0.55).all(2)
            return (extra // 2, 2) if inside.mean() > 0.95 and len(rows) >= 10 else None
        return None

    def table(self, keypoint_shape: tuple[int, int] | None) -> Table:
        """All rows, as fractions of their images."""
        values = np.asarray(self.values)
        lengths = np.array(self.lengths, np.int64)
        starts = np.cumsum(lengths) - lengths
        if not np.isfinite(values).all():
            row = np.searchsorted(starts, np.isfinite(values).argmin(), "right") - 1
            raise self.fault(row, "a value is not a number")
        labels = self._labels(values[starts])
        written = values[starts[:, None] + np.arange(1, 5)]
        boxes, largest = center_to_corners(written), np.abs(written).max(1)
        points = None
        if keypoint_shape:
            points = self._keypoints(values, starts, lengths, *keypoint_shape)
        else:
            # A sixth value is a score or a track. More, in pairs, are a polygon.
            for row in np.flatnonzero(lengths > 6):
                if lengths[row] % 2 == 0:
                    cause = f"{lengths[row]} values are neither a box nor a polygon"
                    raise self.fault(row, f"{cause}; for keypoints, put kpt_shape in data.yaml")
                outline = values[starts[row] + 1 : starts[row] + lengths[row]].reshape(-1, 2)
                boxes[row], largest[row] = (*outline.min(0), *outline.max(0)), outline.max()
        for row in np.flatnonzero(largest > _LARGEST_FRACTION)[:1]:
            cause = "the coordinates look like pixels, and YOLO's are fractions of the image"
            raise self.fault(row, cause)
        return Table.of(self.images, boxes, labels, keypoints=points)

    def _labels(self, column: NDArray[np.float64]) -> NDArray[np.int64]:
        count = len(self.names) if self.names else MAX_CLASSES
        for row in np.flatnonzero((column % 1 != 0) | (column < 0) | (column >= count))[:1]:
            known = "the classes named are" if self.names else "classes are whole numbers from"
            raise self.fault(row, f"class {column[row]:g}, but {known} 0 to {count - 1:,}")
        return column.astype(np.int64)

    def _keypoints(
        self,
        values: NDArray[np.float64],
        starts: NDArray[np.int64],
        lengths: NDArray[np.int64],
        count: int,
        depth: int,
    ) -> NDArray[np.float64]:
        full = 5 + count * depth
        for row in np.flatnonzero((lengths != full) & (lengths != 5))[:1]:
            cause = f"{lengths[row]} values, but kpt_shape [{count}, {depth}] means {full}"
            raise self.fault(row, cause)
        points, given = np.zeros((len(starts), count, 3)), lengths == full
        own = values[starts[given, None] + np.arange(5, full)].reshape(-1, count, depth)
        points[given, :, :depth] = own
        if depth == 2:  # with no flags, a point that is absent is at 0, 0 or below it
            points[given, :, 2] = 2 * ((own >= 0).all(2) & own.any(2))
        return points
