"""Decides how a job is shared among the cores."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

_MAX_LANES = 16  # past this, Python's share of the work keeps further lanes waiting
_LANES_MEGABYTES = 512  # what the lanes' copies of the graph may add up to, beyond two


@dataclass(frozen=True)
class Schedule:
    """The plan for a graph of some size on a machine with some cores."""

    cores: int
    megabytes: float

    @property
    def lanes(self) -> int:
        """How many images a long job has in the network at once."""
        most = min(self.cores, _MAX_LANES, max(2, int(_LANES_MEGABYTES / self.megabytes)))
        # Of equal lanes, the number that leaves the fewest cores over.
        return max(range(-(-most // 2), most + 1), key=lambda n: (self.cores // n * n, n))

    @property
    def window(self) -> int:
        """How many files are reordered together: a few seconds' work, whatever the model."""
        return self.lanes * max(8, min(256, int(2048 / self.megabytes)))

    @property
    def worth_specialising(self) -> int:
        """How many images of one shape repay loading a graph for that shape alone.

        Such a graph saves about 2 ms an image, and a larger one takes longer to load.
        """
        return max(40, int(2 * self.megabytes))

    def first_k(self, conf: float) -> int:
        """A number of candidates that is enough for nearly every image, at this threshold.

        Too few means a second pass, so the costlier the graph, the more are asked for.
        """
        usual = 600 if conf >= 0.2 else 1500 if conf >= 0.05 else 4096
        return usual * max(1, int(self.megabytes / 32))

    def chunks(self, shapes: Sequence[Hashable]) -> Iterator[tuple[list[int], bool]]:
        """Split a window into runs of one input shape, each for one lane to take whole.

        A lane builds kernels for each new shape that it meets, so few lanes should meet each.
        Gives the images' indices, and whether their shape is common enough to specialise for.
        """
        share = max(1, len(shapes) // self.lanes)
        for indices in by_shape(shapes):
            # A group that is more than a lane's share is cut fine, so that the lanes end together.
            size = share if len(indices) <= share else max(1, share // 16)
            for start in range(0, len(indices), size):
                yield indices[start : start + size], len(indices) >= self.worth_specialising


def by_shape(shapes: Sequence[Hashable]) -> list[list[int]]:
    """The indices of each different shape."""
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        groups[shape].append(index)
    return list(groups.values())


class Streak:
    """Counts how many images in a row have had the same input shape."""

    def __init__(self) -> None:
        self._last: tuple[Hashable, int] = None, 0

    def extend(self, shape: Hashable) -> int:
        last, count = self._last
        count = count + 1 if shape == last else 1
        self._last = shape, count  # one assignment, so threads may share a streak
        return count
