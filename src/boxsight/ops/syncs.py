"""Lets one piece of code suit a processor and a GPU.

A processor should skip the rows that do not matter. A GPU would have to stop and tell the host how
many those are, so it works on them all, and a mask takes them out.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

_ON_HOST, _ON_DEVICE = 2**18, 2**25  # values at a time: for the cache, and for the memory


def on_host(tensor: Tensor) -> bool:
    """Whether looking at its values costs nothing."""
    return tensor.is_cpu


def where_true(mask: Tensor) -> Any:
    """An index of at least the places that `mask` marks. `mask[index]` says which count."""
    return mask.nonzero(as_tuple=True) if on_host(mask) else ...


def columns_in_use(mask: Tensor) -> Any:
    """An index of at least the columns of (B, G) in which any is marked."""
    return mask.any(0).nonzero()[:, 0] if on_host(mask) else slice(None)


def block_size(like: Tensor, each: int) -> int:
    """How many things of `each` values to work on at once."""
    return (_ON_HOST if on_host(like) else _ON_DEVICE) // max(each, 1) + 1


def constant(values: Sequence[Any], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`values`, on the device of `like` and by default of its type. A GPU is sent them once."""
    if like.is_cpu:
        return like.new_tensor(values, dtype=dtype)
    rows = tuple(tuple(row) if isinstance(row, Sequence) else row for row in values)
    return _sent(rows, dtype or like.dtype, like.device)


@cache  # for good, since a CUDA graph holds the address
def _sent(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)
