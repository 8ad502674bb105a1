"""A detector's anchor shapes: as they were given, or fitted to a dataset."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxsight.choices import MOST_ANCHORS
from boxsight.errors import SettingsError
from boxsight.ops.anchors import anchor_grid, fit_anchors
from boxsight.ops.assignment import ENOUGH_MATCHED, matched_share
from boxsight.ops.syncs import constant
from boxsight.settings import check_range
from boxsight.wording import sizes_as_text

_TOO_FEW = 0.9

# A number to fit; the finest map's shapes, which double on each map after it; or every map's own.
AnchorSetting = int | Sequence[Any]


class AnchorSet:
    """`shapes` are widths and heights in pixels, for each anchor of each map."""

    def __init__(self, setting: AnchorSetting, strides: Sequence[int]) -> None:
        self._strides, self._to_fit = strides, isinstance(setting, int)
        self._saved = not isinstance(setting, int) and isinstance(setting[0][0], Sequence)
        if isinstance(setting, int):
            check_range("anchors", setting, 1, MOST_ANCHORS)
            # Until it has seen a dataset: squares from 1 to 8 cells across.
            setting = [[round(strides[0] * 8 ** ((n + 0.5) / setting))] * 2 for n in range(setting)]
        if not isinstance(setting[0][0], Sequence):
            scales = [stride / strides[0] for stride in strides]
            setting = [[[w * scale, h * scale] for w, h in setting] for scale in scales]
        self.shapes = [[[float(w), float(h)] for w, h in level] for level in setting]
        if len(self.shapes) != len(strides):
            raise SettingsError(f"anchors are given for {len(self.shapes)} of {len(strides)} maps")
        self.per_cell = [len(level) for level in self.shapes]

    def fit(self, shapes: Tensor | None) -> list[str]:
        """Cluster objects' `shapes` (M, 2), if asked to or if saved anchors do not suit them."""
        if shapes is None:
            return []
        present = torch.tensor([shape for level in self.shapes for shape in level])
        share = matched_share(shapes, present)
        stale = self._saved and share < ENOUGH_MATCHED and len(set(self.per_cell)) == 1
        if self._to_fit or stale:
            fitted = fit_anchors(shapes, self.per_cell[0], self._strides)
            if self._to_fit or matched_share(shapes, fitted) > share:
                self.shapes = fitted.double().round(decimals=1).clamp(min=0.1).tolist()
                return [f"Anchors, by k-means: {sizes_as_text(self.shapes[0])}"]
        return [f"warning: the anchors suit only {share:.0%} of the objects"] * (share < _TOO_FEW)

    def on(
        self, maps: Sequence[Tensor], strides: Sequence[Any] | None = None, offset: float = 0.5
    ) -> list[Tensor]:
        """The anchors (H * W * A, 4) of each of `maps`. The rest is as for `anchor_grid`."""
        each = zip(self.shapes, maps, strides or self._strides, strict=True)
        return [
            anchor_grid(constant(own, map, torch.float32), map.shape[2], map.shape[3], step, offset)
            for own, map, step in each
        ]
