"""The boxes of many images, as columns. Millions of rows stay small and quick this way."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Table:
    """N boxes, sorted by image. They are float64, so that a file's own numbers are kept."""

    images: NDArray[np.int64]  # (N,): each box's image, as its place in the split
    boxes: NDArray[np.float64]  # (N, 4): x1, y1, x2, y2
    labels: NDArray[np.int64]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    areas: NDArray[np.float64]  # NaN where the dataset gives none
    scores: NDArray[np.float64] | None = None
    keypoints: NDArray[np.float64] | None = None  # (N, P, 3)
    # (N, 2): widths and heights as a file gave them. x + w - x is not always w, and the last digit
    # decides a match whose IoU equals a threshold.
    sizes: NDArray[np.float64] | None = None

    @staticmethod
    def of(images: ArrayLike, boxes: ArrayLike, labels: ArrayLike, **more: Any) -> "Table":
        """A table from columns in any order of images. Those not given take their defaults."""
        owners = np.asarray(images, np.int64)
        count = len(owners)
        table = Table(
            owners,
            np.asarray(boxes, np.float64).reshape(count, 4),
            np.asarray(labels, np.int64),
            np.asarray(more.pop("crowd", np.zeros(count)), bool),
            np.asarray(more.pop("difficult", np.zeros(count)), bool),
            np.asarray(more.pop("areas", np.full(count, np.nan)), np.float64),
            **{name: None if v is None else np.asarray(v, np.float64) for name, v in more.items()},
        )
        in_order = (owners[1:] >= owners[:-1]).all()
        # Unique keys make the quick unstable sort a stable one.
        return table if in_order else table[np.sort(owners * count + np.arange(count)) % count]

    @staticmethod
    def join(tables: "list[Table]", image_counts: list[int]) -> "Table":
        """The tables of several runs of images, as if the images were one run."""
        starts = np.cumsum([0, *image_counts[:-1]])
        moved = [replace(t, images=t.images + n) for t, n in zip(tables, starts, strict=True)]
        moved = [replace(table, sizes=table.corner_and_size()[:, 2:]) for table in moved]
        columns = {name: [getattr(t, name) for t in moved] for name in moved[0]._columns()}
        return Table(**{name: np.concatenate(parts) for name, parts in columns.items()})

    def _columns(self) -> dict[str, NDArray[Any]]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Any) -> "Table":
        return Table(**{name: column[rows] for name, column in self._columns().items()})

    def rows(self, image: int) -> slice:
        """Where one image's boxes are."""
        return slice(*np.searchsorted(self.images, [image, image + 1]).tolist())

    def of_images(self, chosen: NDArray[np.int64]) -> "Table":
        """The boxes of the images `chosen`, which are ascending and are numbered anew from 0."""
        table = self[np.isin(self.images, chosen)]
        return replace(table, images=np.searchsorted(chosen, table.images))

    @property
    def ignored(self) -> NDArray[np.bool_]:
        """Regions that a model need not find, and is not blamed for finding."""
        return self.crowd | self.difficult

    def coco_areas(self) -> NDArray[np.float64]:
        """The dataset's own areas, or else the boxes'."""
        return np.where(np.isnan(self.areas), self.corner_and_size()[:, 2:].prod(1), self.areas)

    def corner_and_size(self) -> NDArray[np.float64]:
        """COCO's x, y, w, h."""
        sizes = (
            (self.boxes[:, 2:] - self.boxes[:, :2]).round(10) if self.sizes is None else self.sizes
        )
        return np.hstack([self.boxes[:, :2], sizes])
