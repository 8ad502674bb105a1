"""Assignment by IoU: the rule of SSD, Faster R-CNN and the sliding window.

Shape letters: B images, G objects, N anchors, K picks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from boxsight.geometry import box_area, pairwise_iou
from boxsight.ops import syncs
from boxsight.ops.candidates import gather_rows
from boxsight.ops.targets import Targets

BACKGROUND, IGNORED = -1, -2

_BLIND_ROUNDS = 8  # of pairing on a GPU, which is not asked whether any object still has no anchor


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
    # On a processor, an image at a time: its padding costs nothing, and its IoUs stay in the cache.
    pairs = boxes.shape[1] * anchors.shape[-2]
    size = 1 if syncs.on_host(boxes) else syncs.block_size(boxes, pairs)
    columns = (one.split(size) for one in (anchors.expand(len(boxes), -1, -1), boxes, crowd))
    return torch.cat([_assign(a, b, c, high, low) for a, b, c in zip(*columns, strict=True)])


def anchor_targets(
    anchors: Tensor, targets: Targets, high: float = 0.5, low: float | None = None
) -> AnchorTargets:
    """The class and the box that `assign_by_iou` gives each anchor."""
    owners = assign_by_iou(anchors, targets.boxes, high, low, targets.ignored)
    return owners_targets(owners, targets)


def owners_targets(owners: Tensor, targets: Targets) -> AnchorTargets:
    """The label and box of each anchor's owner (B, N), which may be BACKGROUND or IGNORED."""
    rows = owners.clamp(min=0)
    labels = torch.where(owners < 0, owners, targets.labels.gather(1, rows))
    return AnchorTargets(labels, gather_rows(targets.boxes, rows))


def best_free_anchors(fit: Tensor) -> Tensor:
    """Pair objects with anchors one to one, the best `fit` (B, G, N) first: each one's anchor.

    An object that fits no free anchor at all gets N. `fit` is overwritten.
    """
    best, wanted = fit.max(2)
    earlier = torch.ones(fit.shape[1], fit.shape[1], dtype=torch.bool, device=fit.device).tril(-1)
    # All ask at once, and whoever loses an anchor to a better fit asks for its next best. That
    # ends in the same pairs as taking the best pair over and over, and mostly in one round.
    rounds = 0
    while True:
        own, other = best[:, :, None], best[:, None]
        better = (other > own) | ((other == own) & earlier)
        beaten = (wanted[:, :, None] == wanted[:, None]) & better
        losers, rounds = beaten.any(2) & (best > 0), rounds + 1
        settled = not losers.any() if syncs.on_host(fit) else rounds == _BLIND_ROUNDS
        if settled:
            return wanted.masked_fill(losers | (best <= 0), fit.shape[2])
        fit.scatter_(2, wanted[..., None], (best * ~losers)[..., None])
        rows = syncs.where_true(losers)
        best[rows], wanted[rows] = fit[rows].max(-1)


def sample_anchors(labels: Tensor, count: int, positive_share: float) -> Tensor:
    """Indices (B, K) of `count` random anchors, of which at most `positive_share` have an object.

    The rest are background. Where there is too little of that, others make up the number.
    """
    luck, positive = torch.rand(labels.shape, device=labels.device), labels >= 0
    count = min(count, labels.shape[-1])
    lucky = (luck * positive).topk(int(count * positive_share)).indices
    chosen = torch.zeros_like(positive).scatter_(-1, lucky, True) & positive
    return (luck + 3 * chosen + 2 * (labels == BACKGROUND) + positive).topk(count).indices


def _assign(anchors: Tensor, boxes: Tensor, crowd: Tensor, high: float, low: float) -> Tensor:
    count = anchors.shape[1]
    owners = torch.full((len(boxes), count + 1), BACKGROUND, device=boxes.device)
    own = owners[:, :-1]  # the last is for the objects that get no anchor
    if (regions := boxes[:, (columns := syncs.columns_in_use(crowd)), :, None]).numel():
        centers = ((anchors[..., :2] + anchors[..., 2:]) / 2).mT[:, None]  # (B, 1, 2, N)
        # The nearest edge is on the wrong side of a centre that is outside.
        margin = torch.minimum(centers - regions[:, :, :2], regions[:, :, 2:] - centers).amin(2)
        own.masked_fill_(((margin >= 0) & crowd[:, columns, None]).any(1), IGNORED)

    real = ~crowd & (box_area(boxes) > 0)
    objects = torch.arange(real.shape[1], device=real.device)[syncs.columns_in_use(real)]
    if len(objects) and count:
        overlap = torch.empty(len(boxes), len(objects), count, device=boxes.device)
        rows, emptied = syncs.block_size(boxes, len(boxes) * count), boxes * real[..., None]
        for block, some in zip(overlap.split(rows, 1), objects.split(rows), strict=True):
            block.copy_(pairwise_iou(emptied[:, some], anchors))
        best = overlap.amax(1)
        own.masked_fill_((best >= low) & real.any(1, keepdim=True), IGNORED)
        close = syncs.where_true(best >= high)  # few, and `argmax` is far slower than `amax`
        nearest = objects[overlap.mT[close].argmax(-1)]
        own[close] = torch.where(best[close] >= high, nearest, own[close])
        owners.scatter_(1, best_free_anchors(overlap), objects.expand(len(boxes), -1))
    return own
