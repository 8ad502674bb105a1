"""A timm classifier, as a pyramid of feature maps."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxsight.errors import ModelError, reason
from boxsight.nn.depthwise import use_quick_gradients
from boxsight.privacy import disable_telemetry


class Backbone(nn.Module):
    """Takes uint8 images (B, H, W, 3), and gives one map for each of `strides`.

    With `fixed_norms`, training leaves the batch norms' statistics alone. With `pads`, an image of
    any size is filled out to whole cells, below and to the right, with the mean colour.
    """

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        name: str,
        strides: Sequence[int],
        pretrained: bool,
        fixed_norms: bool = False,
        pads: bool = False,
    ) -> None:
        super().__init__()
        self.body = body = _features(name, strides, pretrained)
        use_quick_gradients(body)
        self._name, self._strides, self._fixed_norms, self._pads = name, strides, fixed_norms, pads
        features, facts = body.feature_info, body.pretrained_cfg
        found = features.reduction()
        self._picks = [len(found) - 1 - found[::-1].index(stride) for stride in strides]
        self._ends = dict(zip(found, features.module_name(), strict=True))
        self.channels: list[int] = [features.channels(pick) for pick in self._picks]
        self.licence: str = facts.get("license") or "as its publisher states"
        mean, std = (torch.tensor(facts[key]) for key in ("mean", "std"))
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        pixels, cell = images * self.scale + self.shift, self._strides[-1]
        if self._pads:
            below, beside = ((n + cell - 1) // cell * cell - n for n in images.shape[1:3])
            pixels = functional.pad(pixels, (0, 0, 0, beside, 0, below))
        maps = self.body(pixels.permute(0, 3, 1, 2))
        return [maps[pick] for pick in self._picks]

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self._fixed_norms)

    @torch.no_grad()
    def check(self) -> None:
        """Refuse one that could not be trained and exported at every image size."""
        if any(type(module).__name__.endswith("Same") for module in self.modules()):
            raise ModelError(
                f"{self._name} pads as TensorFlow does, which takes too long to export"
            )
        height, width = 2 * self._strides[-1], 3 * self._strides[-1]
        pairs = zip(self.channels, self._strides, strict=True)
        wanted = [(1, channels, height // stride, width // stride) for channels, stride in pairs]
        shapes = None
        with suppress(AssertionError, RuntimeError, ValueError):
            maps = self.eval()(torch.zeros(1, height, width, 3, dtype=torch.uint8))
            shapes = [level.shape for level in maps]
        if shapes != wanted:
            raise ModelError(
                f"{self._name} does not give channels-first maps that follow the image's size;"
                " most convolutional networks do"
            )

    def stages(self) -> list[nn.Module]:
        """The layers of each stride, from 2 on. Those of a stride with no map go in the next."""
        # timm may flatten `stages.1` to `stages_1`, and go on listing it by the former.
        ends = [f"{name.replace('_', '.')}." for name in self._ends.values()]
        stages, number, reached = [nn.ModuleList() for _ in ends], 0, False
        for name, module in self.body.named_modules():
            path = f"{name.replace('_', '.')}."
            if reached and not path.startswith(ends[number]) and number + 1 < len(ends):
                number, reached = number + 1, False
            reached = reached or path.startswith(ends[number])
            if next(module.parameters(recurse=False), None) is not None:
                stages[number].append(module)
        by_stride = dict(zip(self._ends, stages, strict=True))
        count = max(by_stride).bit_length() - 1
        by_stride[2] = nn.ModuleList([*by_stride.get(1, ()), *by_stride.get(2, ())])
        return [by_stride.get(2 ** (number + 1), nn.ModuleList()) for number in range(count)]


def _features(name: str, strides: Sequence[int], pretrained: bool) -> Any:
    """timm's network of that name, cut off after its map at the last of `strides`."""
    disable_telemetry()
    import timm

    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the layers that are left out
    # A name with a source in front, such as `hf-hub:`, would let a file choose what is fetched.
    if ":" in name or not timm.is_model(name):
        raise ModelError(f"timm has no backbone named {name!r}")

    def create(**options: Any) -> Any:
        try:
            return timm.create_model(name, pretrained=pretrained, features_only=True, **options)
        except Exception as error:  # its HTTP client's errors share no base with its own
            raise ModelError(f"cannot load the backbone {name}: {reason(error)}") from error

    body = create()
    found = body.feature_info.reduction()
    if any(stride not in found for stride in strides):
        raise ModelError(f"{name} has maps at strides {found}, and {list(strides)} are needed")
    if found[-1] > strides[-1]:
        body = create(out_indices=[n for n, stride in enumerate(found) if stride <= strides[-1]])
        if type(body).__name__.endswith("Features"):  # MobileNets' and EfficientNets' do not cut
            body.blocks = body.blocks[: body.feature_info.get_dicts()[-1]["stage"]]
    return body
