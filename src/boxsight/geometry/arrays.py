"""Lets one function serve NumPy arrays and torch tensors, without importing torch."""

import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

# A NumPy array or a torch tensor. Naming the latter would import torch.
Array: TypeAlias = Any


def namespace(array: Array) -> ModuleType:
    """`torch` for a tensor, `numpy` for anything else."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(array, torch.Tensor) else np


def as_floats(array: Array) -> Array:
    """`array` as float32, unless it is float64: a 300 px box's area overflows float16."""
    xp = namespace(array)
    if xp is np:
        array = np.asarray(array)
        return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)
    return array if array.dtype == xp.float64 else array.float()
