"""How large a detector is, and how much arithmetic an image costs it."""

from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from boxsight.detectors.base import Detector

_CANDIDATES = 600


class Cost(NamedTuple):
    million_parameters: float
    gflops: float  # of convolutions and matrix products; a multiplication and an addition are two


def measure(detector: Detector, height: int, width: int) -> Cost:
    """The cost of one image of that size."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        detector.eval()(torch.zeros(1, height, width, 3, dtype=torch.uint8), _CANDIDATES)
    parameters = sum(weight.numel() for weight in detector.parameters())
    return Cost(parameters / 1e6, counter.get_total_flops() / 1e9)
