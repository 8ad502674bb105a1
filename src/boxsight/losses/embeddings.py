"""The losses that teach two corners to recognise each other."""

import torch
from torch import Tensor

from boxsight.losses.regression import weighted_mean


def pull_and_push(
    first: Tensor, second: Tensor, real: Tensor | None = None, margin: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Two means, over the embeddings (..., G, D) of each object's two corners.

    Pull is the two corners' squared distances from their mean. Push is how far the means of two
    objects of one image are short of being `margin` apart. `real` (..., G) leaves out padding.

    >>> pull_and_push(torch.tensor([[0.0], [1]]), torch.tensor([[1.0], [1]]))
    (tensor(0.2500), tensor(0.5000))
    """
    real = torch.ones_like(first[..., 0], dtype=torch.bool) if real is None else real
    pull = (first - second).square().sum(-1) / 2
    means = (first + second) / 2
    gaps = torch.linalg.vector_norm(means[..., None, :] - means[..., None, :, :], dim=-1)
    others = ~torch.eye(real.shape[-1], dtype=torch.bool, device=real.device)
    pairs = real[..., None] & real[..., None, :] & others
    push = (margin - gaps).relu()
    return weighted_mean(pull, real), weighted_mean(push, pairs)
