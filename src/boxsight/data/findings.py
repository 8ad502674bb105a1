"""What is wrong with a dataset, or was put right in reading it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import islice

_MOST_PLACES = 1000


class Kind(Enum):
    """Each value is the heading that a user sees."""

    MISSING_IMAGE = "Missing image files"
    UNREADABLE_IMAGE = "Unreadable images, left out"
    SIDEWAYS = "Images whose labels state their size before EXIF rotation, left out"
    LEAKED = "Images that are also in another split"
    WRONG_SIZE = "Images whose labels state another size; the file's own is used"
    DAMAGED_IMAGE = "Damaged images that can still be read"
    DUPLICATE_IMAGE = "Duplicate images within a split"
    EMPTY_BOX = "Boxes with no size, dropped"
    STRAY_BOX = "Boxes outside their image, dropped"
    CLIPPED_BOX = "Boxes over their image's edge, clipped"
    REPEATED_BOX = "Repeated boxes, counted once"
    RESPELT_CLASS = "Class names that differ from another only in case, read as that one"
    NO_CLASS_COLUMN = "Tables with no column named class or label, read as one class"
    ORPHAN_LABELS = "Label files with no image"
    NOT_A_BOX = "Lines, points or tags, which are not boxes"
    IN_NO_SPLIT = "Labelled images that no split lists, left out"
    UNLISTED_IMAGE = "Images with no labels and no known split, left out"
    UNLABELLED_FOLDER = "Folders of images with no labels, read as backgrounds"
    MISSING_SPLIT = "Splits that are named but are not there, or are empty"
    TWO_PLACES = "Splits that are both beside the settings file and elsewhere, read from beside it"
    OTHER_LABELS = "Other sets of labels, not read"

    @property
    def serious(self) -> bool:
        """Whether it means that images are lost, or that a score would mislead."""
        return self in (Kind.MISSING_IMAGE, Kind.UNREADABLE_IMAGE, Kind.SIDEWAYS, Kind.LEAKED)


class Findings:
    """A count of each kind, with the first thousand places where it was seen."""

    def __init__(self) -> None:
        self.counts: Counter[Kind] = Counter()
        self.places: dict[Kind, list[str]] = defaultdict(list)

    def add(self, kind: Kind, place: str) -> None:
        self.add_many(kind, 1, [place])

    def add_many(self, kind: Kind, count: int, places: Iterable[str]) -> None:
        if count:
            self.counts[kind] += count
            self.places[kind] += islice(places, _MOST_PLACES - len(self.places[kind]))

    def forget(self, kind: Kind) -> int:
        """Drop a kind that no longer matters, and give how many there were."""
        self.places.pop(kind, None)
        return self.counts.pop(kind, 0)

    def __iter__(self) -> Iterator[Kind]:
        return (kind for kind in Kind if self.counts[kind])

    def lines(self, only_serious: bool = False) -> list[str]:
        """One for each kind, which says how much it matters."""
        kinds = [kind for kind in self if kind.serious or not only_serious]
        return [f"{'error' if k.serious else 'warning'}: {self.describe(k)}" for k in kinds]

    def describe(self, kind: Kind) -> str:
        first = "first: " if self.counts[kind] > 1 else ""
        return f"{kind.value}: {self.counts[kind]:,} ({first}{self.places[kind][0]})"
