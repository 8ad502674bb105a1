"""Assignment by IoU: the rule of SSD, Faster R-CNN and the sliding window.

Shape letters: B images, G objects, N anchors, K picks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from boxsight.geometry import box_area, pairwise_iou
from boxsight.ops.candidates import gather_rows
from boxsight.ops.targets import Targets

BACKGROUND, IGNORED = -1, -2

_BLOCK = 2**18  # IoUs at a time, since each needs several numbers on the way


class AnchorTargets(NamedTuple):
    labels: Tensor  # (B, N): a class, `BACKGROUND` or `IGNORED`
    boxes: Tensor  # (B, N, 4): its object's box; meaningless where it has none


@torch.no_grad()
def assign_by_iou(
    anchors: Tensor,
    boxes: Tensor,
    high: float = 0.5,
    low: float | None = None,
    crowd: Tensor | None = None,
) -> Tensor:
    """For each anchor, the index of its object, `BACKGROUND` (-1) or `IGNORED` (-2): (B, N).

    Each object takes its best free anchor. Any other anchor takes its best object if their IoU is
    at least `high`, is background below `low` (by default, `high`), and is ignored in between.

    `anchors` are (N, 4) or (B, N, 4). `boxes` are (B, G, 4), padded with empty ones; (G, 4) gives
    (N,). Those marked in `crowd` (B, G) are not objects, and background centred in one is ignored.

    >>> anchors = torch.tensor([[0, 0, 4, 4], [0, 0, 9, 9], [0, 0, 10, 10], [0, 0, 7, 7]])
    >>> assign_by_iou(anchors, torch.tensor([[0, 0, 10, 10]]), high=0.7, low=0.3).tolist()
    [-1, 0, 0, -2]
    """
    low = high if low is None else low
    if not 0 <= low <= high or high == 0:
        raise ValueError(f"0 <= low <= high and 0 < high must hold, and they are {low} and {high}")
    crowd = torch.zeros_like(boxes[..., 0], dtype=torch.bool) if crowd is None else crowd
    if boxes.ndim == 2:
        return assign_by_iou(anchors, boxes[None], high, low, crowd[None])[0]
    anchors = anchors.mT.contiguous().mT  # each coordinate contiguous, so that torch vectorises
    # Image by image: padding costs nothing, and one image's IoUs stay in the cache.
    images = zip(anchors.expand(len(boxes), -1, -1), boxes, crowd, strict=True)
    return torch.stack([_assign_one(*image, high, low) for image in images])


def anchor_targets(
    anchors: Tensor, targets: Targets, high: float = 0.5, low: float | None = None
) -> AnchorTargets:
    """The class and the box that `assign_by_iou` gives each anchor."""
    owners = assign_by_iou(anchors, targets.boxes, high, low, targets.ignored)
    rows = owners.clamp(min=0)
    labels = torch.where(owners < 0, owners, targets.labels.gather(1, rows))
    return AnchorTargets(labels, gather_rows(targets.boxes, rows))


def best_free_anchors(fit: Tensor) -> tuple[Tensor, Tensor]:
    """Pair objects with anchors one to one, the best `fit` (G, N) first: two lists of indices.

    An object that fits no free anchor at all is left out. `fit` is overwritten.
    """
    best, wanted = fit.max(1)
    numbers = torch.arange(len(fit), device=fit.device)
    # All ask at once, and whoever loses an anchor to a better fit asks for its next best. That
    # ends in the same pairs as taking the best pair over and over, and mostly in one round.
    while True:
        by_fit = best.argsort(descending=True, stable=True)
        queue = by_fit[wanted[by_fit].argsort(stable=True)]
        behind = queue[1:][wanted[queue[1:]] == wanted[queue[:-1]]]
        if not len(losers := behind[best[behind] > 0]):
            return numbers[best > 0], wanted[best > 0]
        fit[losers, wanted[losers]] = 0
        best[losers], wanted[losers] = fit[losers].max(1)


def sample_anchors(labels: Tensor, count: int, positive_share: float) -> Tensor:
    """Indices (B, K) of `count` random anchors, of which at most `positive_share` have an object.

    The rest are background. Where there is too little of that, others make up the number.
    """
    luck, positive = torch.rand(labels.shape, device=labels.device), labels >= 0
    count = min(count, labels.shape[-1])
    lucky = (luck * positive).topk(int(count * positive_share)).indices
    chosen = torch.zeros_like(positive).scatter_(-1, lucky, True) & positive
    return (luck + 3 * chosen + 2 * (labels == BACKGROUND) + positive).topk(count).indices


def _assign_one(anchors: Tensor, boxes: Tensor, crowd: Tensor, high: float, low: float) -> Tensor:
    owners = torch.full((len(anchors),), BACKGROUND, device=anchors.device)
    if len(regions := boxes[crowd, :, None]):
        centers = (anchors.T[:2] + anchors.T[2:]) / 2
        # The nearest edge is on the wrong side of a centre that is outside.
        margin = torch.minimum(centers - regions[:, :2], regions[:, 2:] - centers)
        owners.masked_fill_(margin.amin(1).amax(0) >= 0, IGNORED)
    objects = (~crowd & (box_area(boxes) > 0)).nonzero()[:, 0]
    if len(objects) and len(anchors):
        overlap, rows = (
            torch.empty(len(objects), len(anchors), device=anchors.device),
            _BLOCK // len(anchors) + 1,
        )
        for block, own in zip(overlap.split(rows), boxes[objects].split(rows), strict=True):
            block.copy_(pairwise_iou(own, anchors))
        best = overlap.amax(0)
        owners.masked_fill_(best >= low, IGNORED)
        close = (best >= high).nonzero()[:, 0]  # few, and `argmax` is far slower than `amax`
        owners[close] = objects[overlap[:, close].argmax(0)]
        paired, taken = best_free_anchors(overlap)
        owners[taken] = objects[paired]
    return owners
