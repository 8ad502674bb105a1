"""A split's images at a network's input size, kept in memory up to a budget."""

import math
import os
import tempfile
import threading
from collections import defaultdict, deque
from contextlib import nullcontext
from functools import partial
from itertools import takewhile
from typing import IO

import numpy as np
from numpy.typing import NDArray

from boxsight.card import ResizeRule
from boxsight.data.dataset import Split
from boxsight.data.findings import Findings, Kind
from boxsight.errors import ImageError
from boxsight.files import cache_folder
from boxsight.geometry.placement import Placement, place
from boxsight.media.images import Pixels, read_image
from boxsight.media.resize import to_canvas
from boxsight.pipeline import run_in_order

_FOR_PIXELS = 0.85  # of the budget: the allocator leaves gaps between the images


class ImageCache:
    """Each image is read when it is first asked for, and is the same from wherever it comes.

    Those past `budget` bytes are read anew each time or, with `spill`, go to a temporary file.
    With `windows`, each is that box of its file, and they always spill: a tile takes far less time
    to read back than its whole image does to decode.
    """

    def __init__(
        self,
        split: Split,
        rule: ResizeRule,
        budget: int,
        spill: bool,
        findings: Findings,
        windows: NDArray[np.int64] | None = None,
    ) -> None:
        self._paths, self._rule, self._findings = split.paths, rule, findings
        self._windows, self._of_file = windows, defaultdict[str, list[int]](list)
        for index, path in enumerate(split.paths if windows is not None else ()):
            self._of_file[path].append(index)
        self._turns = {path: threading.Lock() for path in self._of_file}
        self._room = _FOR_PIXELS * budget
        self._kept: dict[int, Pixels | None] = {}
        self._spilt: dict[int, tuple[int, tuple[int, ...]]] = {}  # where in the file, and the shape
        self._file: IO[bytes] | None = None
        self._lock, self._full = threading.Lock(), False
        self.unreadable: dict[int, str] = {}
        if spill or windows is not None:
            cache_folder("images").mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=cache_folder("images"))  # noqa: SIM115

    def __getitem__(self, index: int) -> Pixels | None:
        """None for an image that cannot be read, which is added to the findings."""
        with self._turns.get(self._paths[index], nullcontext()):  # one thread cuts up a file
            return self._get(index)

    def _get(self, index: int) -> Pixels | None:
        with self._lock:
            if index in self._kept:
                return self._kept[index]
            if self._file and index in self._spilt:
                start, shape = self._spilt[index]
                content = self._read_back(start, math.prod(shape))
                return np.frombuffer(content, np.uint8).reshape(shape)
        together = self._of_file.get(self._paths[index], [index])
        try:
            whole = read_image(self._paths[index])
        except ImageError as error:
            self.note_unreadable(index, str(error))
            return None
        for other in together:
            if other != index:
                self._keep(other, self._scaled(whole, other))
        self._keep(index, pixels := self._scaled(whole, index))
        return pixels

    def note_unreadable(self, index: int, problem: str) -> None:
        with self._lock:
            if index not in self._kept:
                self._findings.add(Kind.UNREADABLE_IMAGE, problem)
                self.unreadable[index] = problem
            self._kept |= dict.fromkeys(self._of_file.get(self._paths[index], [index]))

    def fill(self, threads: int) -> None:
        """Read all that there is room for, and keep no more: forked processes can then share it."""
        firsts = [views[0] for views in self._of_file.values()] or range(len(self._paths))
        wanted = takewhile(lambda _: not self._full, firsts)
        reads = ([[(0, partial(self.__getitem__, index))]] for index in wanted)
        deque(run_in_order(reads, threads, ahead=2 * threads), maxlen=0)
        self._full = True
        if self._file:
            self._file.flush()

    def _read_back(self, start: int, size: int) -> bytes:
        assert self._file
        if self._full:  # forked processes share the file's position
            return os.pread(self._file.fileno(), size, start)
        self._file.seek(start)
        return self._file.read(size)

    def close(self) -> None:
        self._kept.clear()
        if self._file:
            self._file.close()

    def _scaled(self, pixels: Pixels, index: int) -> Pixels:
        antialias = self._rule.antialias
        if self._windows is not None:
            left, top, right, bottom = self._windows[index].tolist()
            if (bottom - top, right - left) == pixels.shape[:2]:
                antialias = True  # as the whole image is shrunk when it is detected in
            else:
                pixels = pixels[top:bottom, left:right].copy()  # a view would hold on to the whole
        original = pixels.shape[0], pixels.shape[1]
        scaled = place(*original, self._rule).scaled
        return to_canvas(pixels, Placement(original, scaled, scaled), antialias)

    def _keep(self, index: int, pixels: Pixels) -> None:
        with self._lock:
            if self._full or index in self._kept or index in self._spilt:
                return
            if pixels.nbytes <= self._room:
                self._room -= pixels.nbytes
                self._kept[index] = pixels
            elif self._file:
                self._spilt[index] = self._file.seek(0, 2), pixels.shape
                self._file.write(pixels.tobytes())
            else:
                self._full = True
