"""Reads a torch pickle without running anything that it names."""

import pickle
import threading
import zipfile
from pathlib import Path
from typing import Any

import torch

from boxsight.errors import ModelError

MAX_UNPACKED_BYTES = 8 * 2**30

_OLD_FORMAT = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)

# torch's list of allowed classes belongs to the whole process.
_lock = threading.Lock()


class Inert:
    """Stands in for any class or function in a pickle. It keeps attributes and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def read_inert(path: Path) -> Any:
    """The content of a torch file. Tensors are real; other objects are `Inert`, named as saved."""
    with path.open("rb") as file:
        # From before torch 1.6, as torchvision's Faster R-CNN is. Only weights are read from it.
        named = [] if file.read(len(_OLD_FORMAT)) == _OLD_FORMAT else _names_in_zip(path)
    stand_ins: list[Any] = []
    for qualified in named:
        module, _, name = qualified.rpartition(".")
        stand_ins.append((type(name, (Inert,), {"__module__": module}), qualified))
    with _lock, torch.serialization.safe_globals(stand_ins):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            # Not torch's own message, which advises loading the file unsafely.
            raise ModelError("it cannot be read without running code that it holds") from error


def _names_in_zip(path: Path) -> list[str]:
    """The classes and functions that a sound checkpoint names, and that torch does not allow."""
    if not zipfile.is_zipfile(path):
        raise ModelError("not a PyTorch checkpoint, or one that was cut short")
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ModelError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB")
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise ModelError("it is TorchScript, which holds code; use the .pt it was made from")
        # torch does not check these, and would load damaged weights as if they were sound.
        if damaged := archive.testzip():
            raise ModelError(f"it is damaged: the checksum of {damaged} is wrong")
    with _lock:
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
