"""The contract that every family keeps."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from boxsight.ops.candidates import Candidates


class Detector(nn.Module, ABC):
    """Normalisation, network, decoding and top-k: all that goes into an exported graph."""

    @abstractmethod
    def forward(self, images: Tensor, k: int) -> Candidates:
        """The `k` best candidates of each of `images`, which are uint8 RGB of (B, H, W, 3)."""
