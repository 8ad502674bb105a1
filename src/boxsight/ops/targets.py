"""What a batch of images holds, as a loss takes it.

Shape letters: B images, G objects in the fullest image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from boxsight.objects import Objects


class Targets(NamedTuple):
    """Each image's objects, padded with empty boxes. G is at least 1."""

    boxes: Tensor  # (B, G, 4): float32 corners, in the input's pixels
    labels: Tensor  # (B, G)
    real: Tensor  # (B, G): an object to find
    ignored: Tensor  # (B, G): a region that is neither object nor background
    keypoints: Tensor | None = None  # (B, G, P, 3): x, y, and above 0 if it has a label

    @staticmethod
    def of(images: Sequence[Objects]) -> "Targets":
        shape = len(images), max(1, *map(len, images))
        boxes, labels = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int64)
        real, ignored = np.zeros(shape, bool), np.zeros(shape, bool)
        layout = next(
            (one.keypoints.shape[1:] for one in images if one.keypoints is not None), None
        )
        points = np.zeros((*shape, *(layout or (0, 3))), np.float32)
        for index, objects in enumerate(images):
            rows = index, slice(len(objects))
            points[rows] = 0 if objects.keypoints is None else objects.keypoints
            boxes[rows], labels[rows] = objects.boxes, objects.labels
            ignored[rows] = False if objects.crowd is None else objects.crowd
            real[rows] = ~ignored[rows] & (objects.boxes[:, 2:] > objects.boxes[:, :2]).all(1)
        columns = (boxes, labels, real, ignored, points)[: 5 if layout else 4]
        return Targets(*map(torch.from_numpy, columns))

    def ignored_cells(self, height: int, width: int, stride: int) -> Tensor:
        """Which cells of a map have their centre in an ignored region: (B, height * width)."""
        left, top, right, bottom = self.boxes[..., None].unbind(2)  # each (B, G, 1)
        x, y = ((torch.arange(n, device=left.device) + 0.5) * stride for n in (width, height))
        columns = (left <= x) & (x <= right) & self.ignored[..., None]
        rows = (top <= y) & (y <= bottom)
        # A product sums over the regions, without a mask of the whole map for each. Not in bf16:
        # oneDNN would build and keep a kernel for every number of objects, 300 MB in all.
        with torch.autocast(left.device.type, enabled=False):
            return (rows.float().mT @ columns.float()).flatten(1) > 0
