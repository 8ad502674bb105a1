"""The objects in one image: the one type for both truth and predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

_COLUMNS = {
    "boxes": np.float32,
    "labels": np.int64,
    "scores": np.float32,
    "keypoints": np.float32,
    "crowd": np.bool_,
    "difficult": np.bool_,
    "areas": np.float32,
}
_PRINTED_ROWS = 20


@dataclass(frozen=True)
class KeypointLayout:
    """What an object's points are."""

    names: tuple[str, ...]
    flip: tuple[int, ...] | None = None  # which point each becomes in a mirrored image
    skeleton: tuple[tuple[int, int], ...] = ()  # pairs of points to join, from 0


class Object(NamedTuple):
    """One object, in plain Python values."""

    name: str
    label: int
    score: float | None
    box: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Objects:
    """N objects, as parallel arrays. Slices, masks and index lists select from all of them.

    >>> objects = Objects([[0, 0, 4, 3], [2, 2, 9, 9]], [0, 1], [0.9, 0.4], class_names=("a", "b"))
    >>> objects[objects.scores > 0.5]
    Objects: 1 a
      name  score       x1       y1       x2       y2
      a      0.90      0.0      0.0      4.0      3.0
    >>> objects[1].name
    'b'
    """

    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in pixels
    labels: NDArray[np.int64]  # (N,): indices into class_names
    scores: NDArray[np.float32] | None = None  # (N,)
    keypoints: NDArray[np.float32] | None = None  # (N, P, 3): x, y, and a flag or a chance
    crowd: NDArray[np.bool_] | None = None  # (N,)
    difficult: NDArray[np.bool_] | None = None  # (N,): as Pascal VOC marks them
    areas: NDArray[np.float32] | None = None  # (N,): of the mask, where a dataset gives one
    class_names: tuple[str, ...] = ()
    skeleton: tuple[tuple[int, int], ...] = ()  # pairs of keypoints to join in a drawing

    def __post_init__(self) -> None:
        count = len(self.boxes)
        for name, column in self._columns().items():
            column = np.asarray(column, _COLUMNS[name])
            if len(column) != count:
                raise ValueError(f"there are {count} boxes but {len(column)} {name}")
            object.__setattr__(self, name, column)
        object.__setattr__(self, "boxes", self.boxes.reshape(count, 4))

    def _columns(self) -> dict[str, NDArray[Any]]:
        return {name: column for name in _COLUMNS if (column := getattr(self, name)) is not None}

    def _name(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)

    @property
    def names(self) -> NDArray[np.str_]:
        """Each object's class name, so that `objects[objects.names == "cat"]` selects."""
        return np.array([self._name(label) for label in self.labels.tolist()], dtype=np.str_)

    def counts(self) -> Counter[str]:
        """The number of objects of each class."""
        return Counter(map(self._name, self.labels.tolist()))

    def __len__(self) -> int:
        return len(self.boxes)

    def __iter__(self) -> Iterator[Object]:
        scores = [None] * len(self) if self.scores is None else self.scores.tolist()
        for label, score, box in zip(
            self.labels.tolist(), scores, self.boxes.tolist(), strict=True
        ):
            yield Object(self._name(label), label, score, tuple(box))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Object: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> Self: ...
    def __getitem__(self, index: Any) -> Object | Self:
        if isinstance(index, int | np.integer):
            return next(iter(self[[int(index)]]))
        selected: dict[str, Any] = {name: column[index] for name, column in self._columns().items()}
        return replace(self, **selected)

    def _title(self) -> str:
        return "Objects"

    def __repr__(self) -> str:
        lines = [f"{self._title()}: {describe_counts(self.counts())}"]
        if shown := list(self[:_PRINTED_ROWS]):
            width = max(len("name"), *(len(row.name) for row in shown))
            lines.append(f"  {'name':{width}}  score{'x1':>9}{'y1':>9}{'x2':>9}{'y2':>9}")
            for row in shown:
                score = "" if row.score is None else f"{row.score:.2f}"
                box = "".join(f"{value:9.1f}" for value in row.box)
                lines.append(f"  {row.name:{width}}  {score:>5}{box}")
        if len(self) > _PRINTED_ROWS:
            lines.append(f"  and {len(self) - _PRINTED_ROWS:,} more")
        return "\n".join(lines)


def describe_counts(counts: Counter[str], most: int = 6) -> str:
    """The commonest classes in words, such as `3 person, 1 dog`."""
    parts = [f"{count:,} {name}" for name, count in counts.most_common(most)]
    if rest := sum(count for _, count in counts.most_common()[most:]):
        parts.append(f"{rest:,} other")
    return ", ".join(parts) or "no objects"
