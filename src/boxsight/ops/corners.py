"""CornerNet's operations: pooling towards a corner, and pairing corners into boxes.

Shape letters: B images, K corners of one kind, D numbers in an embedding.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from boxsight.ops.candidates import Candidates, gather_rows, top_k
from boxsight.settings import check_choice

Side = Literal["right", "left", "below", "above"]


class Corners(NamedTuple):
    points: Tensor  # (B, K, 2): x and y
    scores: Tensor  # (B, K)
    labels: Tensor  # (B, K)
    embeddings: Tensor  # (B, K, D)


def corner_pool(maps: Tensor, side: Side) -> Tensor:
    """The maximum of each cell of (..., H, W) and all those on that `side` of it.

    A top-left corner adds what is to its `right` in one map to what is `below` it in another.

    >>> corner_pool(torch.tensor([[2, 1, 3, 0, 2]]), "right").tolist()
    [[3, 3, 3, 2, 2]]
    """
    check_choice("side", side, Side)
    axis = -1 if side in ("right", "left") else -2
    if side in ("left", "above"):
        return maps.cummax(axis).values
    return maps.flip(axis).cummax(axis).values.flip(axis)


def pair_corners(
    top_left: Corners, bottom_right: Corners, k: int, limit: float = 1.0
) -> Candidates:
    """The `k` best boxes whose corners are of one class, in order, and close in embedding.

    A box's score is the geometric mean of its corners', and falls in a straight line to 0 as the
    distance between their embeddings rises to `limit`.
    """
    first = Corners(*(part.unsqueeze(2) for part in top_left))
    second = Corners(*(part.unsqueeze(1) for part in bottom_right))
    distance = (first.embeddings - second.embeddings).square().sum(3).sqrt()  # (B, K, K)
    ordered = (second.points - first.points).amin(3) > 0
    possible = ordered & (first.labels == second.labels)
    scores = (first.scores * second.scores).sqrt() * (1 - distance / limit).relu() * possible

    best, pairs = top_k(scores.flatten(1), k)
    rows = torch.div(pairs, scores.shape[2], rounding_mode="trunc")
    columns = pairs - rows * scores.shape[2]
    ends = gather_rows(top_left.points, rows), gather_rows(bottom_right.points, columns)
    return Candidates(torch.cat(ends, 2), best, top_left.labels.gather(1, rows), best[:, -1])
