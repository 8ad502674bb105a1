"""From a single-shot network's outputs to objects, in one call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxsight.geometry import nms
from boxsight.objects import Objects
from boxsight.ops.offsets import SSD_WEIGHTS, decode_offsets


@torch.no_grad()
def multibox_detection(
    probabilities: Tensor,
    offsets: Tensor,
    anchors: Tensor,
    iou: float = 0.5,
    conf: float = 0.01,
    weights: Sequence[float] = SSD_WEIGHTS,
) -> list[Objects]:
    """Each image's objects, best first.

    `probabilities` are (B, N, 1 + C), with the background first, `offsets` (B, N, 4) and `anchors`
    (N, 4). An anchor takes its best class, those that score `conf` or less are dropped, and NMS at
    `iou` runs across the classes. Labels count from 0, without the background.
    """
    if probabilities.ndim != 3 or offsets.shape != (*probabilities.shape[:2], 4):
        raise ValueError("expected probabilities of shape (B, N, 1 + C), and offsets of (B, N, 4)")
    best = probabilities[..., 1:].float().max(2)
    columns = decode_offsets(offsets, anchors, weights), best.indices, best.values
    results = []
    for boxes, labels, scores in zip(*(column.cpu().numpy() for column in columns), strict=True):
        sure = Objects(boxes, labels, scores)[scores > conf]
        results.append(sure[nms(sure.boxes, scores[scores > conf], iou)])
    return results
