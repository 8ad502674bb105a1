"""The DETR line of detectors (DETR, RT-DETR, D-FINE), as transformers implements them."""

import copy
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from boxsight.detectors.base import Task, Trainable
from boxsight.errors import ModelError
from boxsight.geometry import center_to_corners, corners_to_center
from boxsight.media.resize import PADDING
from boxsight.nn.heads import RARE, keep_outputs
from boxsight.ops.candidates import Candidates, best_candidates
from boxsight.ops.targets import Targets

MODEL_TYPES = ("detr", "d_fine", "rt_detr", "rt_detr_v2")

_BACKBONE_TYPES = ("timm_backbone", "resnet", "rt_detr_resnet", "hgnet_v2", "convnext", "swin")
_CLASS_LAYERS = ("class_labels_classifier", "class_embed", "enc_score_head")
_ALSO_KEPT = {"model_type", "out_indices", "out_features"}  # of a config, besides its own fields
_WRAPPERS = ("model", "conv_encoder", "encoder", "stages")  # of a backbone's stages


class Detr(Trainable):
    """Wraps a transformers network whose queries each give a box and class logits.

    `mean` and `std` are in units of 8-bit pixels. With `background`, the classes compete in a
    softmax with one more that means "no object"; without it, each has its own sigmoid. The network
    is built from `config`, unless it is given.
    """

    batch_share = 0.5
    least_side = 640  # it was trained at that or more, and DETR's one map has cells of 32 px
    runs_without_host = False  # SciPy matches its queries
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        config: dict[str, Any],
        mean: Sequence[float],
        std: Sequence[float],
        background: bool,
        classes: int,
        dropout: float = 0.0,
        network: Any = None,
    ) -> None:
        super().__init__()
        config = _architecture(config)
        self.network: Any = network or _build(config, classes)
        _untie(self.network)
        self.network.loss_function = partial(_in_float32, self.network.loss_function)
        if head := getattr(self.network, "bbox_predictor", None):
            head.forward = partial(_in_float32, head.forward)
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)
        # The others compute where to sample inside the network, and bf16 moves that by pixels.
        self.bf16_safe = self.learns_in_bf16 = config["model_type"] == "detr"
        self.frozen = len(self.trunk()) - 1  # the backbone
        gentle = {"mosaic": 0.0, "scale": 0.2}  # a mosaic may hold more objects than it has queries
        self.recipe = {"lr0": 0.001, "trunk_lr": 0.2, "weight_decay": 0.001, **gentle}
        self.arguments = {
            "config": config,
            "mean": list(mean),
            "std": list(std),
            "background": background,
            "classes": classes,
        }
        self.set_dropout(dropout)

    def forward(self, images: Tensor, k: int) -> Candidates:
        outputs = self.network(pixel_values=self._pixels(images))
        logits = outputs.logits.float()  # (B, queries, classes)
        scores = logits.softmax(-1)[..., :-1] if self.arguments["background"] else logits.sigmoid()
        x1, y1, x2, y2 = center_to_corners(outputs.pred_boxes).unbind(-1)  # fractions of the input
        height, width = images.shape[1:3]
        boxes = torch.stack([x1 * width, y1 * height, x2 * width, y2 * height], -1)
        return best_candidates(boxes, scores, k)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """The model's own: queries are matched to objects one to one, after every decoder layer."""
        height, width = images.shape[1:3]
        boxes = corners_to_center(targets.boxes) / targets.boxes.new_tensor([width, height] * 2)
        labels = [
            {"class_labels": kinds[real], "boxes": own[real]}
            for kinds, own, real in zip(targets.labels, boxes, targets.real, strict=True)
        ]
        # That loss has no way to ignore a region, so it is painted out, but for the objects in it.
        objects = targets._replace(ignored=targets.real)
        blank = targets.ignored_cells(height, width, 1) & ~objects.ignored_cells(height, width, 1)
        images = images.masked_fill(blank.view(-1, height, width, 1), PADDING[0])

        config = self.network.config
        before, config.auxiliary_loss = config.auxiliary_loss, True
        try:
            return {"matching": self.network(pixel_values=self._pixels(images), labels=labels).loss}
        finally:
            config.auxiliary_loss = before

    def trunk(self) -> list[nn.Module]:
        """The backbone's stages, and then as one all else but the class layers."""
        stages = _stages(self.network.model.backbone)
        listed = {*self.network.model.backbone.modules(), *self._class_layers()}
        rest = (module for module in self.network.modules() if module not in listed)
        return [*stages, nn.ModuleList(one for one in rest if not any(one.children()))]

    def adapt(self, task: Task) -> list[str]:
        _require_known(self.arguments["config"])  # else its saved weights would not load
        # The background, or the label that pads, comes after the classes.
        last, new = self.classes, torch.tensor(task.sources) < 0
        with_last = [*(last if source < 0 else source for source in task.sources), last]
        for layer in self._class_layers():
            if isinstance(layer, nn.Embedding):
                layer.weight = nn.Parameter(layer.weight.detach()[with_last])
                layer.weight.data[:-1][new] = 0.02 * torch.randn_like(layer.weight[:-1][new])
                layer.num_embeddings, layer.padding_idx = len(with_last), len(task.sources)
            elif self.arguments["background"]:
                keep_outputs(layer, with_last, 0.0)
                layer.get_parameter("bias").data[:-1] += RARE * new
            else:
                keep_outputs(layer, task.sources, RARE)
        self.network.config.num_labels = self.arguments["classes"] = len(task.sources)
        return []

    def set_dropout(self, chance: float) -> None:
        """In place of the transformer's own, which each of its layers keeps as a number."""
        self.arguments["dropout"] = chance
        for module in self.modules():
            if isinstance(getattr(module, "dropout", None), float):
                vars(module)["dropout"] = float(chance)

    def _pixels(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).permute(0, 3, 1, 2)

    def _class_layers(self) -> list[nn.Module]:
        return [
            module
            for name, module in self.network.named_modules()
            if isinstance(module, nn.Linear | nn.Embedding)
            and any(part in name for part in _CLASS_LAYERS)
        ]


def _architecture(config: dict[str, Any]) -> dict[str, Any]:
    """`config` without its labels, or anything that could name code or weights to fetch."""
    import transformers

    if ":" in str(config.get("backbone")):
        raise ModelError(f"timm has no backbone named {config['backbone']!r}")
    own = {item.name for item in fields(transformers.CONFIG_MAPPING[config["model_type"]])}
    own -= {item.name for item in fields(transformers.PreTrainedConfig)}
    kept = {name: value for name, value in config.items() if name in own | _ALSO_KEPT}
    if kept.get("backbone_config"):
        kept["backbone_config"] = _architecture(kept["backbone_config"])
    return kept


def _require_known(config: dict[str, Any]) -> None:
    """Other kinds of config may ask the hub about a name that they hold."""
    backbone = config.get("backbone_config") or {"model_type": "resnet"}
    if config["model_type"] not in MODEL_TYPES or backbone["model_type"] not in _BACKBONE_TYPES:
        kinds = f"{config['model_type']} on {backbone['model_type']}"
        raise ModelError(
            f"{kinds} cannot be trained; the backbones are {', '.join(_BACKBONE_TYPES)}"
        )


def _build(config: dict[str, Any], classes: int) -> Any:
    import transformers

    _require_known(config)
    transformers.logging.set_verbosity_error()
    settings = transformers.AutoConfig.for_model(**copy.deepcopy(config), num_labels=classes)
    return transformers.AutoModelForObjectDetection.from_config(
        settings, attn_implementation="eager"
    )


def _untie(network: nn.Module) -> None:
    """Which weights transformers ties depends on how a network was made, and a file cannot say."""
    seen = set()
    for module in network.modules():
        for name, weight in module.named_parameters(recurse=False):
            if weight in seen:
                setattr(module, name, nn.Parameter(weight.detach().clone(), weight.requires_grad))
            seen.add(weight)


def _in_float32(call: Any, *arguments: Any, **keywords: Any) -> Any:
    """In 16 bits, boxes would move in steps of pixels, and the matching would see many ties."""
    if not torch.is_autocast_enabled(arguments[0].device.type):
        return call(*arguments, **keywords)
    arguments, keywords = tree_map_only(
        Tensor, lambda one: one.float() if one.is_floating_point() else one, (arguments, keywords)
    )
    with torch.autocast(arguments[0].device.type, enabled=False):
        return call(*arguments, **keywords)


def _stages(module: nn.Module) -> list[nn.Module]:
    parts = [(name, part) for name, part in module.named_children() if list(part.parameters())]
    return [
        stage for name, part in parts for stage in (_stages(part) if name in _WRAPPERS else [part])
    ]
