"""The cut at which every detector ends: a list of candidate boxes, best first.

Shape letters: B images, N locations, C classes, K candidates.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Candidates(NamedTuple):
    """At most `k` box and class pairs an image. A box may appear once for each class."""

    boxes: Tensor  # (B, K, 4): float32 corners, in the input's pixels
    scores: Tensor  # (B, K)
    labels: Tensor  # (B, K): 0 to C - 1
    ceiling: Tensor  # (B,): no candidate that was left out scores more than this
    keypoints: Tensor | None = None  # (B, K, P, 3): x, y, and the chance that it is there


def top_k(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` largest of each row of (B, N), or all N if that is fewer, with their indices."""
    count: Any = torch.sym_min(k, values.shape[1])
    if isinstance(count, torch.SymInt):
        # A new symbol: carrying the minimum into every later shape doubles an export's time.
        count = torch.scalar_tensor(count, dtype=torch.long).item()
        torch._check(count >= 2)
        torch._check(count <= values.shape[1])
    return values.topk(count)


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Rows (B, N, D) at indices (B, K): (B, K, D). Exports as one copy a row, unlike `gather`."""
    starts = torch.arange(rows.shape[0], device=rows.device)[:, None] * rows.shape[1]
    return torch.nn.functional.embedding(indices + starts, rows.flatten(0, 1))


def best_candidates(
    boxes: Tensor, scores: Tensor, k: int, keypoints: Tensor | None = None
) -> Candidates:
    """The `k` best pairs from class scores (B, N, C), and boxes (B, N, 4) or (B, N, C, 4).

    `keypoints` (B, N, P, 3) go with their boxes.
    """
    classes = scores.shape[2]
    best, pairs = top_k(scores.flatten(1), k)
    labels = pairs % classes
    rows = pairs if boxes.ndim == 4 else torch.div(pairs, classes, rounding_mode="trunc")
    if keypoints is not None:
        keypoints = gather_rows(keypoints.flatten(2), rows).unflatten(2, (-1, 3))
    return Candidates(gather_rows(boxes.flatten(1, -2), rows), best, labels, best[:, -1], keypoints)
