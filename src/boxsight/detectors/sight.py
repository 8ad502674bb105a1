"""sight: an anchor-free detector on any timm backbone, trained with task-aligned assignment.

It is made to learn from few images on a processor. One head serves all three levels, so each object
teaches every scale, and its new layers are all dense 3x3 convolutions with ReLU.

Shape letters: B images, N cells of all levels, C classes, G objects, K picks an object.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxsight.detectors.base import Task, WithKeypoints
from boxsight.geometry import center_to_corners
from boxsight.losses import binary_cross_entropy, ciou_loss
from boxsight.nn.backbone import Backbone
from boxsight.nn.heads import RARE, by_anchor, keep_outputs, predictor
from boxsight.nn.necks import PathAggregation
from boxsight.ops.assignment import Level, assign_task_aligned
from boxsight.ops.candidates import Candidates, best_candidates, gather_rows, top_k
from boxsight.ops.targets import Targets
from boxsight.settings import check_range

_STRIDES = (8, 16, 32)
_USUAL_SIZE = 3.0  # in cells: the box that an output of 0 gives
_LARGEST_LOG_SIZE = 5.0
_BOX_GAIN = 10.0


class Sight(WithKeypoints):
    """`width` is the channels of the neck and head, and `depth` the neck's blocks a level."""

    frozen = 2

    def __init__(
        self,
        backbone: str,
        width: int,
        depth: int,
        classes: int = 1,
        points: int = 0,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        check_range("depth", depth, 0, 64)
        self.arguments = {"backbone": backbone, "width": width, "depth": depth, "classes": classes}
        self.recipe = {"lr0": 0.003, "trunk_lr": 0.15}
        self.backbone = Backbone(backbone, _STRIDES, pretrained)
        self.neck = PathAggregation(self.backbone.channels, width, depth)
        self.dropout = nn.Dropout2d()
        self.class_branch = _Branch(width, classes, RARE)
        self.box_branch = _Branch(width, 4, 0.0)
        self.set_keypoints(points)
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        logits, codes, maps, levels = self._outputs(images)
        # The k best pairs of cell and class all lie in the k best cells, so only those are decoded.
        _, cells = top_k(logits.amax(2), k)
        places = functional.embedding(cells, _places(levels, images.device))
        boxes = _decode(gather_rows(codes, cells), places)
        keypoints = self.keypoints_at(maps, cells, boxes)
        return best_candidates(boxes, gather_rows(logits, cells).sigmoid(), k, keypoints)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        logits, codes, maps, levels = self._outputs(images)
        places = _places(levels, images.device)
        cells, quality = assign_task_aligned(
            _decode(codes.detach(), places), logits, levels, targets
        )  # (B, G, K)
        total = quality.sum().clamp(min=1)

        chosen = gather_rows(codes, cells.flatten(1)).view(*cells.shape, 4)
        boxes = _decode(chosen, places[cells])
        misses = ciou_loss(boxes, targets.boxes[:, :, None])
        box = (misses * quality).sum() / total

        pairs = (cells * logits.shape[2] + targets.labels[..., None]).flatten(1)
        wanted = torch.zeros_like(logits)
        wanted.view(len(images), -1).scatter_reduce_(1, pairs, quality.flatten(1), "amax")
        ignored = torch.cat([targets.ignored_cells(*level) for level in levels], 1)
        counted = (~ignored | (wanted.amax(2) > 0))[..., None]
        errors = (binary_cross_entropy(logits, wanted) * counted).sum()
        return {
            "box": _BOX_GAIN * box,
            "class": errors / total,
            **self.keypoint_losses(maps, cells, boxes, quality, targets),
        }

    def trunk(self) -> list[nn.Module]:
        return self.backbone.stages()

    def adapt(self, task: Task) -> list[str]:
        keep_outputs(self.class_branch.out, task.sources, RARE)
        self.arguments["classes"] = len(task.sources)
        return []

    def _outputs(self, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor], list[Level]]:
        """Logits (B, N, C), box codes (B, N, 4), and the maps and levels that they are of."""
        maps = [self.dropout(level) for level in self.neck(self.backbone(images))]
        levels = [
            Level(level.shape[2], level.shape[3], stride)
            for level, stride in zip(maps, _STRIDES, strict=True)
        ]
        return self.class_branch(maps), self.box_branch(maps), maps, levels


class _Branch(nn.Module):
    """The levels share its convolutions, and each has its own batch norm."""

    def __init__(self, width: int, outputs: int, bias: float) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in _STRIDES)
        self.out = predictor(nn.Conv2d(width, outputs, 1), [bias])

    def forward(self, maps: list[Tensor]) -> Tensor:
        pairs = zip(self.norms, maps, strict=True)
        outputs = [self.out(norm(self.conv(level)).relu_()) for norm, level in pairs]
        return torch.cat([by_anchor(one, one.shape[1]) for one in outputs], 1)


def _places(levels: list[Level], device: torch.device) -> Tensor:
    """Each cell's centre and stride: (N, 3). They are integers, which no runtime will round."""
    parts = []
    for height, width, stride in levels:
        x, y = (torch.arange(n, device=device) * stride + stride // 2 for n in (width, height))
        y, x = torch.meshgrid(y, x, indexing="ij")
        parts.append(torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1))
    return torch.cat(parts)


def _decode(codes: Tensor, places: Tensor) -> Tensor:
    """A code is the centre's shift, as a share of the box's own size, and the log of that size."""
    size = codes[..., 2:].clamp(max=_LARGEST_LOG_SIZE).exp() * _USUAL_SIZE * places[..., 2:]
    center = places[..., :2] + codes[..., :2] * size / 2
    return center_to_corners(torch.cat([center, size], -1))
