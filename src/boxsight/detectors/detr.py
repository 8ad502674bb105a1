"""The DETR line of detectors (DETR, RT-DETR, D-FINE), as transformers implements them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from boxsight.detectors.base import Detector
from boxsight.geometry import center_to_corners
from boxsight.ops.candidates import Candidates, best_candidates


class Detr(Detector):
    """Wraps a transformers network whose queries each give a box and class logits.

    `mean` and `std` are in units of 8-bit pixels. With `background`, the classes compete in a
    softmax with one more that means "no object"; without it, each has its own sigmoid.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, mean: Sequence[float], std: Sequence[float], background: bool
    ) -> None:
        super().__init__()
        self.network, self.background = network, background
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)

    def forward(self, images: Tensor, k: int) -> Candidates:
        pixels = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
        outputs = self.network(pixel_values=pixels)
        logits = outputs.logits.float()  # (B, queries, classes)
        scores = logits.softmax(-1)[..., :-1] if self.background else logits.sigmoid()
        x1, y1, x2, y2 = center_to_corners(outputs.pred_boxes).unbind(-1)  # fractions of the input
        height, width = images.shape[1:3]
        boxes = torch.stack([x1 * width, y1 * height, x2 * width, y2 * height], -1)
        return best_candidates(boxes, scores, k)
