"""From a graph's candidates to the final objects. The same for every family."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from boxsight.geometry import nms
from boxsight.inference.found import Found
from boxsight.inference.options import Rules

_GROWTH = 8


def select(find: Callable[[int], Found], k: int, rules: Rules) -> tuple[Found, NDArray[np.intp]]:
    """Candidates from `find(k)`, and the indices of those that are objects, best first.

    `k` grows until nothing that was left out could change the answer, so a crowd loses no one.
    """
    before = 0
    while True:
        found = find(k)
        kept = survivors(found, rules)
        bar = found.scores[kept[-1]] if len(kept) == rules.max_det else rules.conf
        # Fewer than `k` are all that there are, unless a two-step family's ceiling says otherwise.
        count = len(found.scores)
        no_more = count <= before or (count < k and found.ceiling <= found.scores[-1])
        if no_more or not found.ceiling > max(bar, rules.complete_above):
            return found, kept
        before, k = count, k * _GROWTH


def survivors(found: Found, rules: Rules) -> NDArray[np.intp]:
    """The indices of the candidates that are objects, best first."""
    boxes, scores, labels = found[:3]
    kept = np.flatnonzero((scores > rules.conf) & np.isfinite(boxes).all(1))
    if rules.one_class_per_box:
        # A box's first appearance is with its best class. Its 16 bytes are compared as one value.
        kept = kept[np.sort(np.unique(boxes[kept].view("V16"), return_index=True)[1])]
    if rules.wanted is not None:
        kept = kept[rules.wanted[labels[kept]]]
    if rules.iou is not None:
        groups = None if rules.agnostic_nms else labels[kept]
        kept = kept[nms(boxes[kept], scores[kept], rules.iou, groups)]
    return kept[: rules.max_det]
