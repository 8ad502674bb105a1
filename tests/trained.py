"""Small, quick training runs."""

import pytest
import torch
from safetensors.torch import load_file

# A backbone of timm's that is a toy in size, and needs no download from scratch.
TINY = {"backbone": "test_resnet", "scratch": True, "imgsz": 96, "quiet": True}
TINY_FLAGS = ["--backbone", "test_resnet", "--scratch", "--img", "96"]
GPUS = [
    pytest.param(name, marks=[pytest.mark.gpu, pytest.mark.skipif(not there, reason=f"no {name}")])
    for name, there in [("cuda", torch.cuda.is_available()), ("mps", torch.mps.is_available())]
]


def weights_of(folder, name="last"):
    return load_file(folder / "weights" / f"{name}.safetensors")
