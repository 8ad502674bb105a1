"""Faster R-CNN: one network proposes regions, and another looks at each (Ren et al., 2015).

Shape letters: B images, R regions an image, C classes.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from boxsight.choices import BoxLoss, RoiOperator
from boxsight.detectors.base import Detector, Task, Trainable
from boxsight.geometry import clip_boxes
from boxsight.losses import cross_entropy
from boxsight.losses.boxes import positive_offset_loss
from boxsight.nn.anchors import AnchorSet, AnchorSetting
from boxsight.nn.backbone import Backbone
from boxsight.nn.heads import keep_outputs, keep_softmax_classes, predictor
from boxsight.nn.necks import FeaturePyramid
from boxsight.nn.rpn import RegionProposalNetwork, Scored, proposal_loss
from boxsight.ops import (
    BACKGROUND,
    IGNORED,
    Targets,
    anchor_targets,
    decode_offsets,
    propose_regions,
    pyramid_rois,
    roi_align,
    roi_pool,
    sample_anchors,
)
from boxsight.ops.anchors import corner_strides
from boxsight.ops.candidates import Candidates, best_candidates
from boxsight.ops.proposals import Proposals

_LEAST_SIDE = 0.01
_LAST, _CROWDED = 20, 0.3  # if that share of the last regions hold objects, more may lie behind


class FasterRcnn(Trainable):
    """`width` is the pyramid's channels. A region is cut to `bins` squared, by the operator `roi`.

    With `torchvision` it is that library's model, to the last convention: a map at stride 4 too,
    fixed batch norms, anchors and samples at the cells' corners, and always 1,000 proposals.
    """

    frozen = 2
    runs_without_host = False  # NMS picks its regions

    def __init__(
        self,
        backbone: str,
        width: int,
        bins: int,
        anchors: AnchorSetting,
        roi: RoiOperator = "align",
        box_loss: BoxLoss = "smooth-l1",
        torchvision: bool = False,
        classes: int = 1,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.strides = [4, 8, 16, 32] if torchvision else [8, 16, 32]
        self.backbone = Backbone(backbone, self.strides, pretrained, torchvision, torchvision)
        self.neck = FeaturePyramid(self.backbone.channels, width, len(self.strides), torchvision)
        self.anchors = AnchorSet(anchors, [*self.strides, 64])
        self.rpn = RegionProposalNetwork(width, self.anchors.per_cell[0])
        self.cut = _roi_operator(roi, half_pixel=not torchvision)
        self.bf16_safe = (
            roi != "pool"
        )  # OpenVINO's would number the cells in bf16, which ends at 256
        self.dropout = nn.Dropout2d()
        self.hidden = nn.Sequential(
            nn.Linear(width * bins**2, 4 * width),
            nn.ReLU(inplace=True),
            nn.Linear(4 * width, 4 * width),
            nn.ReLU(inplace=True),
        )
        self.class_head = predictor(nn.Linear(4 * width, 1 + classes))
        self.box_head = predictor(nn.Linear(4 * width, 4 * classes))
        self.recipe = (
            {"lr0": 0.0001, "trunk_lr": 0.2} if torchvision else {"lr0": 0.004, "trunk_lr": 0.15}
        )
        self.arguments = {
            "backbone": backbone,
            "width": width,
            "bins": bins,
            "anchors": self.anchors.shapes,
            "roi": roi,
            "box_loss": box_loss,
            "torchvision": torchvision,
            "classes": classes,
        }
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        maps, scored = self._first_stage(images)
        fixed = self.arguments["torchvision"]
        # A crowd has the predictor ask again with a larger `k`, and then there are more regions.
        count = 1000 if fixed else 260 + k // 15
        regions, objectness = _propose(scored, images, count if fixed else 3 * count, count)
        logits, offsets = self._second_stage(maps, regions)

        # Every class has a box of its own.
        boxes = decode_offsets(offsets, regions[:, :, None])
        boxes = clip_boxes(boxes, images.shape[2], images.shape[1])  # (B, R, C, 4)
        large = (boxes[..., 2:] - boxes[..., :2]).amin(3) >= _LEAST_SIDE
        scores = logits.softmax(2)[..., 1:] * (large & (objectness > 0)[..., None])
        best = best_candidates(boxes, scores, k)
        if fixed:
            return best
        crowded = scores.sum(2).flip(1)[:, :_LAST].mean(1) > _CROWDED
        return best._replace(ceiling=best.ceiling.masked_fill(crowded, 1.0))

    def propose(self, images: Tensor, count: int = 300) -> Proposals:
        """The first stage alone: each image's `count` likeliest regions."""
        return _propose(self._first_stage(images)[1], images, 1000 + count, count)

    def proposer(self) -> Detector:
        return _Proposer(self)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        maps, scored = self._first_stage(images)
        proposed, sampled = (1000, 512) if self.arguments["torchvision"] else (200, 64)
        regions, objectness = _propose(scored, images, 2 * proposed, proposed)
        # The true boxes join in, so the head has objects to learn from before the proposals do.
        regions = torch.cat([regions, targets.boxes], 1)
        present = torch.cat([objectness > 0, targets.real], 1)
        labels, boxes = anchor_targets(regions * present[..., None], targets, high=0.5)
        labels = labels.masked_fill(~present, IGNORED)

        rows = sample_anchors(labels, sampled, positive_share=0.25)
        chosen = torch.arange(len(rows), device=rows.device)[:, None], rows
        regions, labels, boxes = regions[chosen], labels[chosen], boxes[chosen]
        logits, offsets = self._second_stage(maps, regions)
        name = self.arguments["box_loss"]
        own = offsets.take_along_dim(labels.clamp(min=0)[..., None, None], 2).squeeze(2)
        return {
            **proposal_loss(scored, targets, name),
            "box": positive_offset_loss(name, own, regions, boxes, labels >= 0) / labels.numel(),
            "class": cross_entropy(logits, labels - BACKGROUND).mean(),
        }

    def trunk(self) -> list[nn.Module]:
        return self.backbone.stages()

    def adapt(self, task: Task) -> list[str]:
        keep_softmax_classes(self.class_head, task.sources)
        rows = [4 * old + side if old >= 0 else -1 for old in task.sources for side in range(4)]
        keep_outputs(self.box_head, rows, 0.0)
        notes = self.anchors.fit(task.shapes)
        self.arguments |= {"classes": len(task.sources), "anchors": self.anchors.shapes}
        return notes

    def _first_stage(self, images: Tensor) -> tuple[list[Tensor], Scored]:
        maps = self.neck(self.backbone(images))
        seen = [*maps, maps[-1][:, :, ::2, ::2]]  # one more, for the largest anchors
        if not self.arguments["torchvision"]:
            return maps, self.rpn(seen, self.anchors.on(seen))
        strides = corner_strides(seen, self.strides[0])
        return maps, self.rpn(seen, self.anchors.on(seen, strides, offset=0))

    def _second_stage(self, maps: list[Tensor], regions: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, R, 1 + C) with the background first, and offsets (B, R, C, 4)."""
        maps = [self.dropout(level) for level in maps]
        patches = pyramid_rois(maps, self.strides, regions, self.arguments["bins"], self.cut)
        hidden = self.hidden(patches.flatten(2))
        return self.class_head(hidden).float(), self.box_head(hidden).float().unflatten(2, (-1, 4))


class _Proposer(Detector):
    """The first stage, as a detector of one class."""

    runs_without_host = False

    def __init__(self, whole: FasterRcnn) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, images: Tensor, k: int) -> Candidates:
        boxes, scores = self.whole.propose(images, k)
        return Candidates(boxes, scores, torch.zeros_like(scores, dtype=torch.long), scores[:, -1])


def _propose(scored: Scored, images: Tensor, before: int, after: int) -> Proposals:
    return propose_regions(*scored, (images.shape[1], images.shape[2]), before, after)


def _roi_operator(name: RoiOperator, half_pixel: bool) -> Callable[..., Tensor]:
    operators: dict[RoiOperator, Callable[..., Tensor]] = {
        "align": partial(roi_align, half_pixel=half_pixel),
        "align-max": partial(roi_align, reduce="max", half_pixel=half_pixel),
        "pool": roi_pool,
    }
    return operators[name]
