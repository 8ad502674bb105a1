"""FCOS's code: a box as a point's distances to its four sides.

Shape letters: B images, G objects, N locations of all maps.
"""

import torch
from torch import Tensor

from boxsight.geometry import box_area, corners_to_center
from boxsight.ops.matching import BACKGROUND, IGNORED, AnchorTargets, owners_targets
from boxsight.ops.syncs import block_size, where_true
from boxsight.ops.targets import Targets


def encode_distances(boxes: Tensor, points: Tensor) -> Tensor:
    """From `points` (..., 2) to the left, top, right and bottom of `boxes` (..., 4).

    >>> encode_distances(torch.tensor([0, 0, 10, 20]), torch.tensor([2, 5])).tolist()
    [2, 5, 8, 15]
    """
    return torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], -1)


def decode_distances(distances: Tensor, points: Tensor) -> Tensor:
    """The inverse of `encode_distances`."""
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)


def centerness(distances: Tensor) -> Tensor:
    """1 at a box's centre, falling to 0 at its edges: (..., 4) gives (...)."""
    near, far = distances.unflatten(-1, (2, 2)).aminmax(dim=-2)
    return (near.clamp(min=0) / far.clamp(min=1e-12)).prod(-1).sqrt()


@torch.no_grad()
def assign_by_location(
    points: Tensor, strides: Tensor, targets: Targets, radius: float = 1.5, reach: float = 8.0
) -> AnchorTargets:
    """The class and the box of each of `points` (N, 2), whose maps have `strides` (N,).

    A point takes a box that it is in, if it is within `radius` cells of the centre, and its map is
    the finest on which the furthest side is within `reach` cells. Of several it takes the smallest.
    A box that is too thin to hold any point takes the nearest on the map that suits it.
    """
    finest, coarsest = strides == strides.min(), strides == strides.max()
    least, most = reach / 2 * strides * ~finest, torch.where(coarsest, torch.inf, reach * strides)
    x, y = points.T.contiguous()

    def owners_in(boxes: Tensor, real: Tensor, ignored: Tensor) -> Tensor:
        cx, cy, width, height = corners_to_center(boxes)[..., None].unbind(2)  # each (B, G, 1)
        across, down = (x - cx).abs(), (y - cy).abs()  # (B, G, N)
        inside = (across < width / 2) & (down < height / 2)
        owners = torch.where((inside & ignored[..., None]).any(1), IGNORED, BACKGROUND)

        furthest = torch.maximum(across + width / 2, down + height / 2)
        suits, away = (least < furthest) & (furthest <= most), torch.maximum(across, down)
        claims = inside & suits & (away < radius * strides) & real[..., None]
        thin = real & ~claims.any(2)
        rows = where_true(thin)
        nearest = away[rows].masked_fill(~suits[rows], torch.inf).argmin(-1, keepdim=True)
        claims[rows] |= (nearest == torch.arange(len(x), device=x.device)) & thin[rows][..., None]

        taken = where_true(claimed := claims.any(1))
        areas = box_area(boxes)[:, None].expand(-1, len(x), -1)
        smallest = torch.where(claims.mT[taken], areas[taken], torch.inf).argmin(-1)
        owners[taken] = torch.where(claimed[taken], smallest, owners[taken])
        return owners

    size = block_size(points, targets.real.shape[1] * len(points))
    columns = (one.split(size) for one in (targets.boxes, targets.real, targets.ignored))
    owners = torch.cat([owners_in(*images) for images in zip(*columns, strict=True)])
    return owners_targets(owners, targets)
