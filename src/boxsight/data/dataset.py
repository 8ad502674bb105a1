"""A dataset in memory, whatever format it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxsight.data.findings import Findings
from boxsight.data.table import Table
from boxsight.errors import DatasetError
from boxsight.objects import KeypointLayout, Objects
from boxsight.wording import plural, some_of

UNNAMED = "all"
SPLIT_ORDER = ("train", "val", "test")


class Sample(NamedTuple):
    """One image and its labels."""

    path: Path
    id: int | str
    width: int
    height: int
    objects: Objects


@dataclass(frozen=True, repr=False)
class Split:
    """I images and their boxes. Indexing and iterating give `Sample`s."""

    name: str
    paths: list[str]
    ids: list[int | str]  # the dataset's own, or else the files' stems
    sizes: NDArray[np.int64]  # (I, 2): upright width and height
    table: Table
    class_names: tuple[str, ...]
    class_ids: tuple[int | str, ...]  # the dataset's own, or else 0 to C - 1
    # COCO's benchmark scores every annotation as it is written, even one that `table` has mended.
    as_written: Table | None = None
    sizes_checked: bool = False  # against the image files

    @property
    def truth(self) -> Table:
        """The boxes to score against."""
        return self.table if self.as_written is None else self.as_written

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample:
        index = range(len(self))[index]
        rows = self.table[self.table.rows(index)]
        columns = {name: getattr(rows, name) for name in ("boxes", "labels", "keypoints", "areas")}
        objects = Objects(
            **columns, crowd=rows.crowd, difficult=rows.difficult, class_names=self.class_names
        )
        width, height = self.sizes[index].tolist()
        return Sample(Path(self.paths[index]), self.ids[index], width, height, objects)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def box_shapes(self, long_side: int | None = None) -> NDArray[np.float64]:
        """Objects' widths and heights (N, 2), with each image scaled to `long_side` if given."""
        table = self.table[~self.table.crowd]
        shapes = table.boxes[:, 2:] - table.boxes[:, :2]
        return shapes * long_side / self.sizes.max(1)[table.images, None] if long_side else shapes

    def subset(self, images: ArrayLike) -> "Split":
        """These images alone, in their present order."""
        chosen = np.unique(np.asarray(images, np.int64))
        if len(chosen) == len(self):
            return self
        return replace(
            self,
            paths=[self.paths[index] for index in chosen],
            ids=[self.ids[index] for index in chosen],
            sizes=self.sizes[chosen],
            table=self.table.of_images(chosen),
            as_written=None if self.as_written is None else self.as_written.of_images(chosen),
        )

    def as_one_class(self) -> "Split":
        """The same boxes, all of the class `object`."""
        mended, written = (replace(t, labels=t.labels * 0) for t in (self.table, self.truth))
        return replace(
            self,
            table=mended,
            as_written=written,
            class_names=("object",),
            class_ids=self.class_ids[:1],
        )

    def without_keypoints(self) -> "Split":
        return replace(self, table=replace(self.table, keypoints=None))

    def counts(self) -> NDArray[np.intp]:
        """The number of objects of each class: (C,). Crowd regions are not objects."""
        return np.bincount(self.table.labels[~self.table.crowd], minlength=len(self.class_names))

    def __repr__(self) -> str:
        crowds = f", {plural(n, 'crowd region')}" if (n := self.table.crowd.sum()) else ""
        boxes = plural(self.counts().sum(), "box")
        return f"{self.name}: {plural(len(self), 'image')}, {boxes}{crowds}"


@dataclass(frozen=True, repr=False)
class Dataset:
    """Named splits that share their classes. Printing one says what was found."""

    path: Path
    format: str
    splits: dict[str, Split]
    keypoints: KeypointLayout | None = None
    findings: Findings = field(default_factory=Findings)

    @property
    def class_names(self) -> tuple[str, ...]:
        return next(iter(self.splits.values())).class_names

    def __getitem__(self, name: str) -> Split:
        if name not in self.splits:
            raise DatasetError(f"{self.path} has no {name} split, only {', '.join(self.splits)}")
        return self.splits[name]

    def split_to_score(self, name: str | None) -> Split:
        """The split `name`; by default, validation. A lone unnamed split stands for any."""
        if list(self.splits) == [UNNAMED] or (name is None and list(self.splits) == ["test"]):
            return next(iter(self.splits.values()))
        if name is None and "val" not in self.splits:  # a score on train must be asked for
            choices = ", ".join(self.splits)
            raise DatasetError(f"{self.path} has no val split; choose among {choices} with --task")
        return self[name or "val"]

    def summary(self) -> list[str]:
        names = self.class_names
        points = f", {len(self.keypoints.names)} keypoints" if self.keypoints else ""
        classes = f"{plural(len(names), 'class')} ({some_of(names)})"
        title = f"{self.path}: {self.format} labels, {classes}{points}"
        return [title, *(f"  {split!r}" for split in self.splits.values())]

    def __repr__(self) -> str:
        return "\n".join([*self.summary(), *map(self.findings.describe, self.findings)])


def join_splits(name: str, parts: Sequence[Split]) -> Split:
    """One split with the images of all. Ids are kept unless two images share one."""
    ids = [image_id for part in parts for image_id in part.ids]
    counts = [len(part) for part in parts]
    mended = any(part.as_written is not None for part in parts)
    return replace(
        parts[0],
        name=name,
        paths=[path for part in parts for path in part.paths],
        ids=ids if len(set(ids)) == len(ids) else list(range(1, len(ids) + 1)),
        sizes=np.concatenate([part.sizes for part in parts]),
        table=Table.join([part.table for part in parts], counts),
        sizes_checked=all(part.sizes_checked for part in parts),
        as_written=Table.join([part.truth for part in parts], counts) if mended else None,
    )
