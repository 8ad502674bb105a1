"""The contract that every family keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from boxsight.errors import ExportError, ModelError
from boxsight.nn.keypoints import KeypointHead
from boxsight.ops.candidates import Candidates, gather_rows
from boxsight.ops.targets import Targets


class Detector(nn.Module, ABC):
    """Normalisation, network, decoding and top-k: all that goes into an exported graph."""

    runs_without_host = True  # whether no shape or branch, forward or in the loss, needs a value

    @abstractmethod
    def forward(self, images: Tensor, k: int) -> Candidates:
        """The `k` best candidates of each of `images`, which are uint8 RGB of (B, H, W, 3)."""

    def proposer(self) -> "Detector":
        """A two-stage detector's first stage, which finds objects and gives them all class 0."""
        raise ModelError("it has one stage, so it makes no proposals; faster-rcnn does")

    def output0(self) -> nn.Module:
        """The network with the input and the output of YOLOv5's own exports."""
        raise ExportError("only a YOLOv5 model has the output0 layout")


class Task(NamedTuple):
    """What a detector is about to be trained for."""

    sources: Sequence[int]  # for each class, the detector's present class of that name, or -1
    shapes: Tensor | None  # (N, 2): the objects' sizes in the input, unless anchors are to be kept


class Trainable(Detector):
    """A detector that can be trained, saved, and built again from its card."""

    arguments: dict[str, Any]  # the keywords that build it as it is now, in JSON's types
    recipe: Mapping[str, float]  # where it departs from the default recipe
    bf16_safe = True  # whether its export may run in bf16 unasked
    least_side = 0  # in pixels: a smaller input would only be padded, or be too coarse
    learns_in_bf16 = True  # whether it may be trained in bf16 unasked
    batch_share = 1.0  # of the usual batch on a processor: a slow network needs the extra steps
    frozen = 0  # how many of its pretrained layers a small dataset leaves alone

    @abstractmethod
    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Named, weighted scalars, whose sum is minimised. None grows with the batch's size."""

    @property
    def classes(self) -> int:
        """How many it tells apart."""
        return self.arguments["classes"]

    @abstractmethod
    def trunk(self) -> list[nn.Module]:
        """The layers that come pretrained, from the image on."""

    @abstractmethod
    def adapt(self, task: Task) -> list[str]:
        """Change to suit `task`, keeping all that can be kept. Gives notes for the user."""

    def set_dropout(self, chance: float) -> None:
        """The chance that a channel into the head is dropped, in training only."""
        self.arguments["dropout"] = chance
        for module in self.modules():
            if isinstance(module, nn.Dropout2d):
                module.p = chance


class WithKeypoints(Trainable):
    """A family that can learn keypoints too, from the `width` features of an object's cell."""

    keypoint_head: KeypointHead | None

    def set_keypoints(self, points: int) -> None:
        """Give it a new head for that many keypoints, or none."""
        self.arguments["points"] = points
        self.keypoint_head = KeypointHead(self.arguments["width"], points) if points else None

    def keypoints_at(self, maps: list[Tensor], cells: Tensor, boxes: Tensor) -> Tensor | None:
        """(B, K, P, 3), for `cells` (B, K) of `maps`, counted map after map, and their `boxes`."""
        if self.keypoint_head is None:
            return None
        return self.keypoint_head(_features(maps, cells), boxes)

    def keypoint_losses(
        self, maps: list[Tensor], cells: Tensor, boxes: Tensor, weights: Tensor, targets: Targets
    ) -> dict[str, Tensor]:
        """`cells` and `weights` (B, G, K) are each object's; `boxes` (B, G, K, 4) theirs."""
        if self.keypoint_head is None:
            return {}
        assert targets.keypoints is not None
        chosen = _features(maps, cells.flatten(1)).view(*cells.shape, -1)
        truth = targets.keypoints[:, :, None], targets.boxes[:, :, None]
        return self.keypoint_head.loss(chosen, boxes, *truth, weights)


def _features(maps: list[Tensor], cells: Tensor) -> Tensor:
    rows = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1)
    return gather_rows(rows, cells)
