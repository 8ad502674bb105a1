"""Region proposals: the few anchors, moved and thinned, that are worth a closer look.

Shape letters: B images, N anchors, R regions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torchvision
from torch import Tensor

from boxsight.geometry import clip_boxes
from boxsight.ops.candidates import gather_rows, top_k
from boxsight.ops.offsets import UNIT_WEIGHTS, decode_offsets

_DROPPED = -1e4  # a logit whose sigmoid is exactly 0


class Proposals(NamedTuple):
    """Best first. Where too few survive, the rest have a score of 0."""

    boxes: Tensor  # (B, R, 4)
    scores: Tensor  # (B, R): the chance that it holds an object of any class


def propose_regions(
    logits: Sequence[Tensor],
    offsets: Sequence[Tensor],
    anchors: Sequence[Tensor],
    image: tuple[int, int],
    before: int = 6000,
    after: int = 300,
    iou: float = 0.7,
    least_side: float = 1e-3,
) -> Proposals:
    """Take each map's best `before`; decode, clip, drop the tiny, run NMS; keep the best `after`.

    For each map there are objectness `logits` (B, N), `offsets` (B, N, 4) with weights of 1, and
    `anchors` (N, 4). `image` is the height and the width to clip to.
    """
    boxes, marks = [], []
    for own_logits, own_offsets, own_anchors in zip(logits, offsets, anchors, strict=True):
        best, rows = top_k(own_logits.detach().float(), before)
        chosen = gather_rows(own_offsets.detach(), rows)
        moved = decode_offsets(chosen, torch.embedding(own_anchors, rows), UNIT_WEIGHTS)
        moved = clip_boxes(moved, image[1], image[0])
        large = (moved[..., 2:] - moved[..., :2]).amin(2) >= least_side
        boxes.append(moved)
        marks.append(torch.where(large & nms_mask(moved, best, iou), best, _DROPPED))
    best, rows = top_k(torch.cat(marks, 1), after)
    return Proposals(gather_rows(torch.cat(boxes, 1), rows), best.sigmoid() * (best > _DROPPED))


@torch.library.custom_op("boxsight::nms_mask", mutates_args=())
def nms_mask(boxes: Tensor, scores: Tensor, iou: float) -> Tensor:
    """Which of `boxes` (B, N, 4) survive NMS in their image: (B, N).

    It is one operator, so that an export has ONNX's own in place of a loop over the images.
    """
    kept = torch.zeros(scores.shape, dtype=torch.bool, device=scores.device)
    for own_kept, own_boxes, own_scores in zip(kept, boxes, scores, strict=True):
        own_kept[torchvision.ops.nms(own_boxes, own_scores.to(own_boxes), iou)] = True
    return kept


@nms_mask.register_fake
def _(boxes: Tensor, scores: Tensor, iou: float) -> Tensor:
    return scores.new_empty(scores.shape, dtype=torch.bool)
