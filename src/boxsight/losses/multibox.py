"""SSD's loss, for any network that classifies and moves a fixed set of boxes."""

from torch import Tensor

from boxsight.choices import BoxLoss
from boxsight.losses.boxes import positive_offset_loss
from boxsight.losses.classification import cross_entropy, hard_negatives
from boxsight.ops.matching import BACKGROUND, AnchorTargets

_LEAST_NEGATIVES = 8  # an image


def multibox_loss(
    logits: Tensor,
    offsets: Tensor,
    anchors: Tensor,
    wanted: AnchorTargets,
    box_loss: BoxLoss = "smooth-l1",
    negatives: float = 3.0,
) -> dict[str, Tensor]:
    """The `box` and `class` losses, summed and divided by the positives, at least one an image.

    `logits` are (B, N, 1 + C) with the background first, `offsets` (B, N, 4) and `anchors` (N, 4).
    Of the background, only the hardest `negatives` for each positive count.
    """
    positive, negative = wanted.labels >= 0, wanted.labels == BACKGROUND
    errors = cross_entropy(logits, wanted.labels - BACKGROUND)
    counted = positive | hard_negatives(errors, positive, negative, negatives, _LEAST_NEGATIVES)
    misses = positive_offset_loss(box_loss, offsets, anchors, wanted.boxes, positive)
    count = positive.sum().clamp(min=len(logits))
    return {"box": misses / count, "class": (errors * counted).sum() / count}
