"""Which device does the work, and in which arithmetic."""

import ctypes
import logging
import os
import re
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from boxsight.errors import SettingsError, reason
from boxsight.inference.compiler import Precision, check_precision, has_bf16
from boxsight.ranks import this_rank

if TYPE_CHECKING:
    import torch

CPU = "cpu"
TORCH_CPU = "torch-cpu"  # a GPU's code, on the processor
DEVICE_HELP = "cpu, cuda, a GPU's number, or mps. By default, an NVIDIA GPU if there is one."

_GPU = re.compile(r"cuda|(?:cuda:)?(\d{1,3})")
_log = logging.getLogger("boxsight")


def check_device(device: str | int | None) -> None:
    name = _spelt(device)
    if re.fullmatch(r"(cuda:)?\d+(,\d+)+", name):
        raise SettingsError(
            f"--device {device}: for several GPUs, list them in CUDA_VISIBLE_DEVICES and run"
            f" torchrun --nproc-per-node {name.count(',') + 1} -m boxsight ..."
        )
    if name not in ("auto", CPU, TORCH_CPU, "mps") and not _GPU.fullmatch(name):
        raise SettingsError(
            f"device must be auto, cpu, cuda, a GPU's number or mps, not {device!r}"
        )


def choose_device(device: str | int | None) -> str:
    """`cpu`, `torch-cpu`, `mps` or `cuda:N`. Under torchrun, each process has its own GPU."""
    check_device(device)
    name, rank = _spelt(device), this_rank()
    if name == CPU or (name == "auto" and not (_has_nvidia_driver() and find_spec("torch"))):
        return CPU
    if not find_spec("torch"):
        raise SettingsError(f"--device {device} needs boxsight's torch extra")
    import torch

    if name == "mps" and not torch.backends.mps.is_available():
        raise SettingsError("--device mps: torch finds no Apple GPU")
    if name in (TORCH_CPU, "mps"):
        return name
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto" and not count:
        return CPU
    given = (found := _GPU.fullmatch(name)) and found[1]
    if given and rank.local_count > 1:
        raise SettingsError("under torchrun each process has its own GPU, so give --device cuda")
    if (number := int(given or rank.local_number)) >= count:
        raise SettingsError(f"there is no GPU {number}: torch finds {count or 'none'}")
    if _works(chosen := f"cuda:{number}"):
        return chosen
    if name != "auto" or rank.count > 1:
        raise SettingsError(f"{chosen} cannot be used; try --device cpu")
    return CPU


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's has a class of its own."""
    return bool(re.search("out of memory|can't allocate memory", str(error)))


def choose_precision(wanted: Precision, device: str, safe: bool, learning: bool) -> Precision:
    """`safe` is whether the model may have 16 bits unasked."""
    import torch

    usual: Precision
    if device in (CPU, TORCH_CPU):
        if (device, wanted) != (TORCH_CPU, "fp16"):  # which stands in for a GPU's
            check_precision(wanted)
        usual = "bf16" if has_bf16() else "fp32"
    else:
        able = device != "mps" and torch.cuda.get_device_capability(device)[0] >= 8
        if wanted == "bf16" and not able:
            raise SettingsError(f"{device} has no bf16 instructions; use fp32")
        # Gradients need bf16's range, and boxes gain from fp16's digits.
        usual = "bf16" if learning and able else "fp32" if learning and device == "mps" else "fp16"
    return wanted if wanted != "auto" else usual if safe else "fp32"


def torch_device(device: str) -> "torch.device":
    import torch

    return torch.device(CPU if device == TORCH_CPU else device)


def autocast(device: "torch.device", precision: Precision) -> "torch.autocast":
    """Its cache of cast weights is off, since a CUDA graph would outlive that."""
    import torch

    dtype = torch.bfloat16 if precision == "bf16" else torch.float16
    return torch.autocast(device.type, dtype, precision != "fp32", cache_enabled=False)


def _spelt(device: str | int | None) -> str:
    return "auto" if device in (None, "") else str(device).lower().replace(" ", "")


@cache
def _works(device: str) -> bool:
    """A GPU may be full, or too old for this build of torch."""
    import torch

    try:
        torch.zeros(1, device=device).add_(1).item()
    except RuntimeError as error:
        _log.warning("warning: %s is not used: %s", device, reason(error))
        return False
    return True


def _has_nvidia_driver() -> bool:
    """Asking torch would take a second, on every machine that has no GPU."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True
