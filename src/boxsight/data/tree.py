"""The files in and below a dataset's folder, and which image a label means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache

from boxsight.data.dataset import UNNAMED
from boxsight.data.text import fault
from boxsight.errors import reason
from boxsight.media.images import IMAGE_SUFFIXES
from boxsight.naming import fold

MAX_DEPTH, MAX_FILES = 32, 20_000_000

_SPLIT_WORDS = re.compile(
    r"(?<![a-z])(?:(?P<trainval>train_?val)|(?P<train>train(?:ing)?)"
    r"|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))(?![a-z])"
)
_MASK_FOLDER = re.compile(r"(^|[\\/])(Segmentation(Class|Object)\w*|masks)[\\/].*\.png$")
_IMAGE_ENDINGS = frozenset(suffix[1:] for suffix in IMAGE_SUFFIXES)
_RUN_MARKERS = frozenset({"detections.jsonl", "metrics.json", "check.json"})
_TRAINING_MARKERS = frozenset({"settings.yaml", "hyp.yaml"})


@lru_cache(maxsize=4096)
def split_in(text: str) -> str | None:
    """The split that a path or a name speaks of. The last such word counts.

    >>> split_in("annotations/instances_val2017"), split_in("Validation"), split_in("contest")
    ('val', 'val', None)
    """
    matches = list(_SPLIT_WORDS.finditer(text.lower()))
    return matches[-1].lastgroup if matches else None


def stem_of(path: str) -> str:
    name = path.rpartition(os.sep)[2]
    return name.rpartition(".")[0] or name


def is_image(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _IMAGE_ENDINGS


class Tree:
    """One walk of a folder. Paths are strings, since there may be millions."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        self._count = 0
        self._walk(root, ())

    def _walk(self, folder: str, above: tuple[str, ...]) -> None:
        real = os.path.realpath(folder)
        if real in above:  # a link back up
            return
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: entry.is_dir() for entry in scan if entry.name[0] != "."}
        except OSError as error:
            raise fault(folder, None, reason(error)) from error
        results = not _RUN_MARKERS.isdisjoint(entries) and "runs" in real.split(os.sep)
        if above and (results or entries.keys() >= _TRAINING_MARKERS):
            return  # our own results
        self._count += len(entries)
        if len(above) > MAX_DEPTH or self._count > MAX_FILES:
            limits = f"{MAX_FILES:,} files and {MAX_DEPTH} levels of folders"
            raise fault(self.root, None, f"a dataset may have at most {limits}")
        prefix = "" if folder == "." else os.path.join(folder, "")
        for name in sorted(entries):
            if not entries[name]:
                suffix = name.rpartition(".")[2].lower()
                self._by_suffix["image" if suffix in _IMAGE_ENDINGS else suffix].append(
                    prefix + name
                )
            elif name not in ("__MACOSX", "__pycache__"):
                self._walk(prefix + name, (*above, real))

    @property
    def images(self) -> list[str]:
        return self._by_suffix["image"]

    @cached_property
    def image_set(self) -> set[str]:
        return set(self.images)

    def files(self, *suffixes: str) -> list[str]:
        return [path for suffix in suffixes for path in self._by_suffix[suffix]]

    def relative(self, path: str) -> str:
        return path if self.root == "." else path.removeprefix(self.root).lstrip(os.sep)

    def split_of_folder(self, path: str) -> str:
        """The split that the folders holding a file name."""
        return split_in(self.relative(path.rpartition(os.sep)[0])) or UNNAMED

    def split_of_file(self, path: str) -> str:
        """The same, for a file of many images' labels, whose own name may say."""
        return split_in(self.relative(path)) or UNNAMED

    @cached_property
    def _images_by_stem(self) -> dict[str, list[str]]:
        return index_by_stem(self.images)

    def has_image(self, stem: str) -> bool:
        return fold(stem) in self._images_by_stem

    def find_image(self, name: str, label_file: str, split: str = UNNAMED) -> str | None:
        """The image that `label_file` calls `name`: a path from any machine, or just a stem."""
        parts = name.replace("\\", "/").split("/")
        stem = stem_of(parts[-1]) if is_image(parts[-1]) else parts[-1]
        stated = split_in("/".join(parts[-3:-1]))
        # A split with a folder of its own does not borrow another's image of the same name.
        owner = next((s for s in (stated, split) if s in self._splits_with_images), stated)
        candidates = [
            path
            for path in self._images_by_stem.get(fold(stem), [])
            if (owner in (None, UNNAMED) or self.split_of_folder(path) in (owner, UNNAMED))
            # A mask shares its image's stem, so it is taken only when it is the very file named.
            and (
                os.path.basename(path) == parts[-1] or not _MASK_FOLDER.search(self.relative(path))
            )
        ]
        return closest(candidates, parts, label_file, split)

    @cached_property
    def _splits_with_images(self) -> set[str]:
        return set(map(self.split_of_folder, self.images))


def index_by_stem(paths: Iterable[str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for path in paths:
        index[fold(stem_of(path))].append(path)
    return index


def closest(candidates: list[str], parts: list[str], near: str, split: str) -> str | None:
    """Of files with one stem, the one that best fits a path's `parts` and the file it came from."""
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    near_folders = near.split(os.sep)[:-1]

    def fit(path: str) -> tuple[int, ...]:
        *folders, name = path.split(os.sep)
        return (
            fold(name) == fold(parts[-1]),
            _shared(map(fold, reversed(folders)), map(fold, reversed(parts[:-1]))),
            split_in("/".join(folders)) == split,
            _shared(folders, near_folders),
            _shared(reversed(folders), reversed(near_folders)),
            name == parts[-1],
            "images" in "".join(folders[-2:]).lower(),  # and not the previews beside them
            -len(folders),
        )

    first, second = sorted(candidates, key=fit, reverse=True)[:2]
    if fit(first) == fit(second):
        raise fault(near, None, f"it could go with either {first} or {second}")
    return first


def _shared(a: Iterable[str], b: Iterable[str]) -> int:
    """How many items two sequences start with alike."""
    count = 0
    for left, right in zip(a, b, strict=False):
        if left != right:
            break
        count += 1
    return count
