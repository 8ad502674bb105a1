"""A head that places an object's keypoints, from the features of the cell that found it.

Shape letters: P keypoints. The leading axes are free.
"""

import torch
from torch import Tensor, nn

from boxsight.choices import MOST_KEYPOINTS
from boxsight.geometry import box_area, corners_to_center
from boxsight.losses import binary_cross_entropy
from boxsight.losses.regression import weighted_mean
from boxsight.nn.heads import predictor
from boxsight.settings import check_range

_HIDDEN = 256
_PLACE_GAIN = 10.0


class KeypointHead(nn.Module):
    """It runs only on the cells that are chosen, so it costs almost nothing."""

    def __init__(self, width: int, points: int) -> None:
        super().__init__()
        check_range("the number of keypoints", points, 1, MOST_KEYPOINTS)
        self.layers = nn.Sequential(
            nn.Linear(width, _HIDDEN),
            nn.ReLU(inplace=True),
            predictor(nn.Linear(_HIDDEN, 3 * points)),
        )

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        """From features (..., width) and their boxes (..., 4): x, y and a chance, (..., P, 3)."""
        places, logits = self._predict(features, boxes)
        return torch.cat([places, logits.sigmoid()[..., None]], -1)

    def loss(
        self, features: Tensor, boxes: Tensor, wanted: Tensor, true_boxes: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        """`wanted` is (..., P, 3), and `weights` (...) is how much each cell counts.

        The chance that is learnt is of a point having a label. An object with no labelled point
        at all was left out by its labeller, and teaches nothing.
        """
        # Not in bf16: oneDNN would build and keep a kernel for every number of objects.
        with torch.autocast(features.device.type, enabled=False):
            places, logits = self._predict(features.float(), boxes.detach())
        labelled = (wanted[..., 2] > 0).float().expand_as(logits)
        weights = (weights * labelled.amax(-1))[..., None].expand_as(labelled)
        side = box_area(true_boxes).sqrt().clamp(min=1)[..., None]
        misses = (places - wanted[..., :2]).abs().sum(-1) / side
        return {
            "points": _PLACE_GAIN * weighted_mean(misses, weights * labelled),
            "visible": weighted_mean(binary_cross_entropy(logits, labelled), weights),
        }

    def _predict(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.layers(features).float().unflatten(-1, (-1, 3))
        center, size = corners_to_center(boxes)[..., None, :].split(2, -1)
        return center + outputs[..., :2] * size, outputs[..., 2]
