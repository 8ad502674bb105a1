"""The checks and repairs that every format's labels go through."""

import os
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.table import Table
from boxsight.errors import ImageError
from boxsight.media.images import read_header

_ROUNDING = 0.01  # in pixels: a box no further over the edge than this is clipped without a word


def check_sizes(split: Split, findings: Findings) -> Split:
    """Take each image's size from its file, and leave out the images that cannot be used.

    A stated size of 0 means that the labels give none.
    """
    sizes, usable = split.sizes.tolist(), []
    for index, path in enumerate(split.paths):
        stated = sizes[index]
        try:
            height, width, turned = read_header(path)
        except ImageError as error:
            missing = not os.path.exists(path)
            findings.add(
                Kind.MISSING_IMAGE if missing else Kind.UNREADABLE_IMAGE,
                path if missing else str(error),
            )
            if missing and min(stated) > 0:  # its labels can still be converted, and scored against
                usable.append(index)
            continue
        if min(stated) > 0 and stated != [width, height]:
            place = f"{path} is {width}x{height}, not {stated[0]}x{stated[1]}"
            # The boxes may be in either frame, and nothing in the file says which.
            if turned and stated == [height, width]:
                findings.add(Kind.SIDEWAYS, place)
                continue
            findings.add(Kind.WRONG_SIZE, place)
        sizes[index] = [width, height]
        usable.append(index)
    checked = np.array(sizes, np.int64).reshape(-1, 2)
    return replace(split, sizes=checked, sizes_checked=True).subset(usable)


def clean_boxes(split: Split, findings: Findings, keep_as_written: bool = False) -> Split:
    """Put corners in order, clip boxes to their image, and drop empty and repeated ones."""
    table = split.table
    limits = split.sizes[table.images]
    ordered = clipped = table.boxes
    empty = _has_no_size(ordered)
    if empty.any() or ordered.min(initial=0) < 0 or (ordered[:, 2:] > limits).any():
        low, high = ordered[:, :2], ordered[:, 2:]
        ordered = np.hstack([np.minimum(low, high), np.maximum(low, high)])
        clipped = np.minimum(ordered.clip(0), np.tile(limits, 2))
        empty = _has_no_size(ordered)
    stray = _has_no_size(clipped) & ~empty
    mended = replace(table, boxes=clipped, sizes=None)
    repeated = _repeats(mended) & ~empty & ~stray
    kept = ~(empty | stray | repeated)
    if kept.all() and clipped is table.boxes:
        return split
    spilt = (np.abs(clipped - ordered) > _ROUNDING).any(1) & kept
    for kind, mask in {
        Kind.EMPTY_BOX: empty,
        Kind.STRAY_BOX: stray,
        Kind.CLIPPED_BOX: spilt,
        Kind.REPEATED_BOX: repeated,
    }.items():
        rows = np.flatnonzero(mask)
        findings.add_many(kind, len(rows), (_describe(split, row) for row in rows))
    sizes = None if table.sizes is None else np.abs(table.sizes)
    written = replace(table, boxes=ordered, sizes=sizes) if keep_as_written else None
    return replace(split, table=mended[kept], as_written=written)


def _has_no_size(boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (boxes[:, 2] <= boxes[:, 0]) | (boxes[:, 3] <= boxes[:, 1])


def _repeats(table: Table) -> NDArray[np.bool_]:
    """The rows that equal an earlier one. One hash sorts far faster than seven keys."""
    columns = [table.images, table.labels, table.crowd, *table.boxes.view(np.uint64).T]
    digest = np.zeros(len(table), np.uint64)
    for column in columns:
        digest ^= column.astype(np.uint64, copy=False)
        digest *= np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(32)
    ranked = np.sort(digest)
    suspects = np.flatnonzero(np.isin(digest, ranked[1:][ranked[1:] == ranked[:-1]]))
    exact = np.column_stack([column[suspects].astype(np.uint64) for column in columns])
    repeated = np.zeros(len(table), bool)
    repeated[suspects] = True
    repeated[suspects[np.unique(exact, axis=0, return_index=True)[1]]] = False
    return repeated


def _describe(split: Split, row: np.intp) -> str:
    table = split.table
    corners = " ".join(f"{value:g}" for value in table.boxes[row])
    return f"{split.paths[table.images[row]]}: {split.class_names[table.labels[row]]} at {corners}"
