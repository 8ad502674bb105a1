"""What a graph gives for one image."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxsight.card import Card


class Found(NamedTuple):
    """One image's K candidates, best first, in the canvas's pixels."""

    boxes: NDArray[np.float32]  # (K, 4)
    scores: NDArray[np.float32]  # (K,)
    labels: NDArray[np.int64]  # (K,)
    ceiling: float  # no candidate that was left out scores more than this
    keypoints: NDArray[np.float32] | None = None  # (K, P, 3)


def candidate_names(card: Card) -> list[str]:
    """The names of those tensors in a graph. One that goes on to NMS has them inside it."""
    prefix = "candidate_" if card.layout == "objects" else ""
    return [prefix + name for name in Found._fields if name != "keypoints" or card.keypoints]
