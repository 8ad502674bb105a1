"""Regions of interest: a box of any size on a feature map becomes a patch of one size.

`regions` are in pixels, and `stride` is the pixels to a cell. They are (B, R, 4), which gives
(B, R, C, height, width); or (K, 5) with each one's image first, which gives (K, C, height, width).
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from boxsight.geometry import box_area
from boxsight.geometry.arrays import as_floats
from boxsight.ops.syncs import constant
from boxsight.settings import check_choice

Size = int | tuple[int, int]  # a side, or a height and a width
PoolRule = Literal["disjoint", "torchvision"]
Reduction = Literal["mean", "max"]


def roi_pool(
    features: Tensor, regions: Tensor, size: Size, stride: float = 1, rule: PoolRule = "disjoint"
) -> Tensor:
    """Round each region down to whole cells, split it into bins, and take each bin's maximum.

    `disjoint` bins share no cell, unless there are fewer cells than bins, and x2 and y2 are edges,
    as in any box. Under `torchvision`'s rule bins overlap, corners round to the nearest cell,
    and x2 and y2 are the last cells.

    >>> features = torch.arange(64.0).view(1, 1, 8, 8)
    >>> roi_pool(features, torch.tensor([[[0, 3, 7, 8]]]), 2).squeeze().tolist()
    [[34.0, 38.0], [58.0, 62.0]]
    """
    check_choice("rule", rule, PoolRule)
    features, rois, (height, width) = (
        as_floats(features),
        _numbered(regions, features),
        _pair(size),
    )
    if rule == "torchvision":
        patches = torchvision.ops.roi_pool(features, rois.to(features), (height, width), 1 / stride)
    else:
        image, left, top, right, bottom = rois[:, :, None, None].unbind(1)  # each (K, 1, 1)
        x1, x2 = _bins(left / stride, right / stride, width)
        y1, y2 = (ends.mT for ends in _bins(top / stride, bottom / stride, height))
        bins = torch.stack(torch.broadcast_tensors(image, x1, y1, x2, y2), -1)  # (K, h, w, 5)
        maxima = torchvision.ops.roi_pool(features, bins.reshape(-1, 5).to(features), 1)
        patches = maxima.reshape(-1, height, width, features.shape[1]).permute(0, 3, 1, 2)
    return patches.reshape(*regions.shape[:-1], *patches.shape[1:])


def roi_align(
    features: Tensor,
    regions: Tensor,
    size: Size,
    stride: float = 1,
    reduce: Reduction = "mean",
    samples: int = 2,
    half_pixel: bool = True,
) -> Tensor:
    """Sample each bin bilinearly at `samples` x `samples` points, with no rounding.

    With `half_pixel`, a cell's value lies at its centre. Without, it lies at its top left corner,
    as torchvision's detectors were trained.

    >>> features = torch.arange(64.0).view(1, 1, 8, 8)
    >>> roi_align(features, torch.tensor([[[0, 3, 7, 8]]]), 2).squeeze().tolist()
    [[31.25, 34.75], [51.25, 54.75]]
    """
    check_choice("reduce", reduce, Reduction)
    features, (height, width) = as_floats(features), _pair(size)
    # For a maximum, each sample is made a bin of its own.
    finer, per_bin = (samples, 1) if reduce == "max" else (1, samples)
    rois, bins = _numbered(regions, features).to(features), (height * finer, width * finer)
    patches = torchvision.ops.roi_align(features, rois, bins, 1 / stride, per_bin, half_pixel)
    if reduce == "max":
        patches = functional.max_pool2d(patches, samples)
    return patches.reshape(*regions.shape[:-1], *patches.shape[1:])


def pyramid_rois(
    maps: Sequence[Tensor],
    strides: Sequence[int],
    regions: Tensor,
    size: int,
    operator: Callable[[Tensor, Tensor, int, int], Tensor] = roi_align,
) -> Tensor:
    """Cut each region from the coarsest map on which it has two cells to a bin, or else the finest.

    With 7 bins that is the FPN paper's rule, which puts a 224 px box at stride 16.
    """
    rois = _numbered(regions, maps[0])
    if not torch.compiler.is_exporting() and not len(rois):
        return operator(maps[0], regions, size, strides[0])
    least_sides = constant([2 * size * stride for stride in strides[1:]], rois)
    levels = (box_area(rois[:, 1:])[:, None] >= least_sides**2).sum(1)
    groups = [(levels == level).nonzero()[:, 0] for level in range(len(maps))]
    # Each map also cuts the first region, since OpenVINO cannot run these operators on none.
    groups = [functional.pad(group, (1, 0)) for group in groups]
    each = zip(maps, strides, groups, strict=True)
    patches = torch.cat([operator(map, rois[own], size, stride) for map, stride, own in each])
    # A region's patch follows those of the finer maps, and of the regions before it on its own.
    on_level = (levels == torch.arange(len(maps), device=rois.device)[:, None]).long()
    ranks = functional.pad(on_level, (1, 0), value=1).flatten().cumsum(0).view(len(maps), -1)
    places = (ranks[:, 1:] * on_level).sum(0) - 1
    return patches.index_select(0, places).reshape(*regions.shape[:-1], *patches.shape[1:])


def _bins(start: Tensor, end: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The first and the last cell of each of `count` bins, along a new last axis."""
    start, end = start.floor(), end.floor()
    steps = torch.arange(count + 1, device=start.device)
    # The half keeps a whole quotient from falling just short, where a runtime multiplies instead.
    edges = start + ((steps * (end - start).clamp(min=1) + 0.5) / count).floor()
    return edges[..., :-1], torch.maximum(edges[..., 1:] - 1, edges[..., :-1])


def _numbered(regions: Tensor, features: Tensor) -> Tensor:
    """As (K, 5). torchvision does not check the images' numbers, and would read past its memory."""
    regions = as_floats(regions)
    if regions.ndim == 2 and regions.shape[1] == 5:
        numbers = regions[:, 0]
        if torch.compiler.is_exporting() or ((numbers >= 0) & (numbers < len(features))).all():
            return regions
        raise ValueError(
            f"the regions' first column must be an image from 0 to {len(features) - 1}"
        )
    if regions.ndim != 3 or regions.shape[2] != 4 or regions.shape[0] != features.shape[0]:
        raise ValueError(f"regions must be (B, R, 4) or (K, 5), not {tuple(regions.shape)}")
    images = torch.arange(regions.shape[0], device=regions.device).to(regions)[:, None, None]
    return torch.cat([images.expand(-1, regions.shape[1], 1), regions], 2).flatten(0, 1)


def _pair(size: Size) -> tuple[int, int]:
    height, width = size if isinstance(size, Sequence) else (size, size)
    return int(height), int(width)
