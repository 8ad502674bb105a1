"""Grid YOLO's losses, on vectors of `p, x, y, h, w, c1 ... cn`.

Each takes (..., 5 + C) and gives every term's loss, in that shape. Where `wanted` has an object all
terms count. Where it has none only `p` does, since the rest could be anything.
"""

import torch
from torch import Tensor

from boxsight.losses.classification import binary_cross_entropy
from boxsight.losses.regression import mse


def squared_cell_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """The squared error of each term.

    >>> squared_cell_loss(torch.full((6,), 0.5), torch.zeros(6)).tolist()
    [0.25, 0.0, 0.0, 0.0, 0.0, 0.0]
    """
    return _where_it_matters(mse(predicted, _settled(wanted)), wanted)


def logistic_cell_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Binary cross-entropy for `p` and the classes, which are logits; squared error for the box."""
    wanted = _settled(wanted)
    errors = binary_cross_entropy(predicted, wanted)
    box = mse(predicted[..., 1:5], wanted[..., 1:5])
    return _where_it_matters(torch.cat([errors[..., :1], box, errors[..., 5:]], -1), wanted)


def _settled(wanted: Tensor) -> Tensor:
    """With 0 for "could be anything", since a NaN there would spoil the gradients."""
    return _where_it_matters(wanted, wanted)


def _where_it_matters(terms: Tensor, wanted: Tensor) -> Tensor:
    return torch.cat([terms[..., :1], torch.where(wanted[..., :1] > 0, terms[..., 1:], 0)], -1)
