"""Losses on classes, and the choice of the background that is worth learning from.

Each takes logits and not probabilities, whose logarithms would overflow.
"""

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from boxsight.ops import syncs


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """-log of the right class's softmax: `logits` (..., C) and `labels` (...) give (...).

    A negative label costs nothing.
    """
    if labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"logits {tuple(logits.shape)} do not go with labels {tuple(labels.shape)}"
        )
    flat = logits.reshape(-1, logits.shape[-1]), labels.long().flatten().clamp(min=-1)
    return functional.cross_entropy(*flat, ignore_index=-1, reduction="none").view_as(labels)


def binary_cross_entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    """Each logit on its own, against a `wanted` chance from 0 to 1."""
    return functional.binary_cross_entropy_with_logits(logits, wanted.to(logits), reduction="none")


def focal(logits: Tensor, wanted: Tensor, alpha: float = 0.25, gamma: float = 2.0) -> Tensor:
    """Binary cross-entropy, times (1 - the right answer's chance) ** `gamma`.

    So the many easy cases count for little. Positives are weighted by `alpha`, and negatives by
    1 - `alpha`.
    """
    return torchvision.ops.sigmoid_focal_loss(logits, wanted.to(logits), alpha, gamma)


def heat_map_focal(logits: Tensor, heat: Tensor, alpha: float = 2.0, beta: float = 4.0) -> Tensor:
    """CornerNet's focal loss. Where `heat` is 1 is a positive, and the rest are negatives.

    `alpha` is the focal power. A negative near a peak is forgiven, by (1 - `heat`) ** `beta`.
    """
    chance = logits.sigmoid()
    positive = -functional.logsigmoid(logits) * (1 - chance) ** alpha
    negative = -functional.logsigmoid(-logits) * chance**alpha * (1 - heat) ** beta
    return torch.where(heat == 1, positive, negative)


@torch.no_grad()
def hard_negatives(
    errors: Tensor, positive: Tensor, negative: Tensor, ratio: float = 3.0, least: int = 0
) -> Tensor:
    """A mask of the negatives with the largest `errors`: `ratio` for each positive in their row.

    All are (..., N). A row keeps `least` even with no positive, so that an empty image teaches.

    >>> positive = torch.tensor([True, False, False, False])
    >>> hard_negatives(torch.tensor([9.0, 1, 3, 2]), positive, ~positive, ratio=2).tolist()
    [False, False, True, True]
    """
    quota = (ratio * positive.sum(-1, keepdim=True)).clamp(least, errors.shape[-1]).long()
    most = int(quota.max()) if syncs.on_host(quota) else errors.shape[-1]
    hardest = errors.masked_fill(~negative, -torch.inf).topk(most).indices
    within = torch.arange(hardest.shape[-1], device=errors.device) < quota
    return torch.zeros_like(negative).scatter_(-1, hardest, within) & negative


def heat_map_loss(logits: Tensor, heat: Tensor, ignored: Tensor | None = None) -> Tensor:
    """`heat_map_focal` of maps (B, C, H, W), summed and divided by the number of peaks.

    Cells marked in `ignored` (B, H * W) count only where they are on a hill.
    """
    errors = heat_map_focal(logits, heat)
    if ignored is not None:
        errors = errors * ((heat > 0) | ~ignored.view_as(heat[:, :1]))
    return errors.sum() / (heat == 1).sum().clamp(min=len(heat))
