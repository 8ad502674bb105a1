"""A batch as tensors, as a step learns from it."""

from typing import NamedTuple

import torch
from torch import Tensor

from boxsight.data.batches import Batch
from boxsight.ops.targets import Targets


class Lesson(NamedTuple):
    images: Tensor  # (B, H, W, 3)
    targets: Targets

    @staticmethod
    def of(batch: Batch) -> "Lesson":
        return Lesson(torch.from_numpy(batch.images), Targets.of(batch.objects))

    def to(self, device: torch.device) -> "Lesson":
        images, *columns = (
            part if part is None else part.to(device, non_blocking=device.type == "cuda")
            for part in (self.images, *self.targets)
        )
        return Lesson(images, Targets(*columns))  # type: ignore[arg-type]
