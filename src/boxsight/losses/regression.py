"""Losses on numbers. Each takes `predicted` and `wanted` of one shape, and gives that shape."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def mae(predicted: Tensor, wanted: Tensor) -> Tensor:
    """The absolute error, or L1."""
    return functional.l1_loss(predicted, wanted, reduction="none")


def mse(predicted: Tensor, wanted: Tensor) -> Tensor:
    """The squared error, or L2."""
    return functional.mse_loss(predicted, wanted, reduction="none")


def huber(predicted: Tensor, wanted: Tensor, delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and then a straight line of slope `delta`."""
    return functional.huber_loss(predicted, wanted.to(predicted), reduction="none", delta=delta)


def smooth_l1(predicted: Tensor, wanted: Tensor, delta: float = 1.0) -> Tensor:
    """Huber's loss over `delta`, so that its line has a slope of 1."""
    return functional.smooth_l1_loss(predicted, wanted, reduction="none", beta=delta)


def log_cosh(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Like Huber's, and smooth everywhere. Computed without `cosh`, which overflows at 90."""
    error = predicted - wanted
    return torch.logaddexp(error, -error) - math.log(2)


def quantile(predicted: Tensor, wanted: Tensor, q: float = 0.5) -> Tensor:
    """`q` for each unit too low, and 1 - `q` for each too high. Its minimum is that quantile."""
    if not 0 <= q <= 1:
        raise ValueError(f"q must be from 0 to 1, not {q}")
    shortfall = wanted - predicted
    return torch.maximum(q * shortfall, (q - 1) * shortfall)


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """0 where nothing counts."""
    return (losses * weights).sum() / weights.sum().clamp(min=1)
