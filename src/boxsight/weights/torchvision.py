"""Imports the state dict of torchvision's SSD300, Faster R-CNN or FCOS."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxsight.card import Card, NmsRule, ResizeRule
from boxsight.detectors.base import Trainable
from boxsight.detectors.families import FAMILIES
from boxsight.errors import ModelError
from boxsight.ops import anchor_shapes
from boxsight.settings import check_range

LICENCE = "as its publisher states"

_COCO_OUTPUTS = 91  # the background, and category ids up to 90
_MOST_CLASSES = 5000
_NORM_EPS = 1e-5
_RESNET = "resnet50.tv_in1k"
_SHORT_SIDE_800 = ResizeRule("fit", (1333, 1333), short_side=800, round_down=True)

Weights = dict[str, Tensor]


class _Converted(NamedTuple):
    family: str
    arguments: dict[str, Any]
    weights: Weights
    resize: ResizeRule
    iou: float
    skipped: int = 1  # outputs before the first class


def state_dict_in(content: Any) -> Weights | None:
    """The weights that a file holds, bare or as torchvision's training scripts save them."""
    if isinstance(content, Mapping):
        inner = content.get("model", content.get("state_dict", content.get("model_state_dict")))
        weights = inner if isinstance(inner, Mapping) else content
        if weights and all(isinstance(value, Tensor) for value in weights.values()):
            return {str(name).removeprefix("module."): value for name, value in weights.items()}
    return None


def import_torchvision(weights: Weights) -> tuple[Trainable, Card]:
    """Where it has a background, that is not a class here, and class n is its n + 1."""
    convert = next((one for key, one in _CONVERTERS.items() if key in weights), None)
    if convert is None:
        raise ModelError(
            "it holds weights alone, so it is not a YOLOv5 checkpoint, and they are not those of"
            " torchvision's ssd300_vgg16, fasterrcnn_resnet50_fpn or fcos_resnet50_fpn"
        )
    if spoilt := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise ModelError(f"its weights are not all numbers (in {spoilt[0]})")
    try:
        family, arguments, ours, resize, iou, skipped = convert(
            {n: w.float() for n, w in weights.items()}
        )
        check_range("the number of classes", arguments["classes"], 1, _MOST_CLASSES)
        detector = FAMILIES[family](**arguments)
        detector.load_state_dict(ours)
    except (KeyError, RuntimeError) as error:
        cause = str(error).splitlines()[-1].strip()[:200]
        raise ModelError(f"it differs from torchvision's own model: {cause}") from error
    names = _class_names(detector.classes, skipped)
    nms = NmsRule(iou, one_class_per_box=False, scoring_iou=iou)
    return detector.eval(), Card(family, detector.arguments, names, resize, nms, 0.5, LICENCE)


def _ssd300(weights: Weights) -> _Converted:
    scales = [300 * share for share in (0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05)]
    anchors = []
    for level, stretches in enumerate([[2], [2, 3], [2, 3], [2, 3], [2], [2]]):
        sides = scales[level], math.sqrt(scales[level] * scales[level + 1])
        ratios = [1, *(ratio for stretch in stretches for ratio in (stretch, 1 / stretch))]
        anchors.append(anchor_shapes(sides, ratios, first_only=True).clamp(max=300).tolist())

    def body(match: re.Match[str]) -> str:
        block = min(int(match[1]) // 5, 2)  # the first two have five layers each
        return f"backbone.blocks.{block}.{int(match[1]) - 5 * block}."

    ours = _renamed(
        weights,
        {
            r"backbone\.features\.(\d+)\.": body,
            r"backbone\.scale_weight": "backbone.gain",
            r"backbone\.extra\.0\.7\.(\d)\.": lambda m: f"backbone.blocks.3.{7 + int(m[1])}.",
            r"backbone\.extra\.(\d)\.": lambda m: f"backbone.blocks.{3 + int(m[1])}.",
            r"head\.classification_head\.module_list": "class_heads",
            r"head\.regression_head\.module_list": "box_heads",
        },
    )
    classes = len(ours["class_heads.0.bias"]) // len(anchors[0]) - 1
    arguments = {"anchors": anchors, "classes": classes}
    return _Converted("ssd", arguments, ours, ResizeRule("stretch", (300, 300)), 0.45)


def _faster_rcnn(weights: Weights) -> _Converted:
    ours = _renamed(_with_ordinary_norms(weights), _RCNN_NAMES)
    for name in ("box_head.weight", "box_head.bias"):  # it has a box for the background too
        ours[name] = ours[name][4:]
    halves = (anchor_shapes([32 * 2**level], [2, 1, 0.5]) / 2 for level in range(5))
    arguments = {
        "backbone": _RESNET,
        "width": 256,
        "bins": 7,
        "anchors": [(2 * half.round()).tolist() for half in halves],
        "torchvision": True,
        "classes": len(ours["class_head.bias"]) - 1,
    }
    return _Converted("faster-rcnn", arguments, ours, _SHORT_SIDE_800, 0.5)


def _fcos(weights: Weights) -> _Converted:
    ours = _renamed(weights, _FCOS_NAMES)
    arguments = {
        "backbone": _RESNET,
        "width": 256,
        "depth": 4,
        "torchvision": True,
        "classes": len(ours["class_head.bias"]),
    }
    return _Converted("fcos", arguments, ours, _SHORT_SIDE_800, 0.6, skipped=0)


# The published files are from before torchvision wrapped these convolutions, which added a `.0`.
_PYRAMID_NAMES = {
    r"backbone\.fpn\.inner_blocks\.(\d)(\.0)?": r"neck.lateral.\1",
    r"backbone\.fpn\.layer_blocks\.(\d)(\.0)?": r"neck.smooth.\1",
}
_FCOS_NAMES = _PYRAMID_NAMES | {
    r"backbone\.fpn\.extra_blocks\.p6": "neck.coarser.0",
    r"backbone\.fpn\.extra_blocks\.p7": "neck.coarser.1",
    r"head\.classification_head\.conv": "class_tower",
    r"head\.classification_head\.cls_logits": "class_head",
    r"head\.regression_head\.conv": "box_tower",
    r"head\.regression_head\.bbox_reg": "box_head",
    r"head\.regression_head\.bbox_ctrness": "centerness_head",
}
_RCNN_NAMES = _PYRAMID_NAMES | {
    r"rpn\.head\.conv(\.0\.0)?": "rpn.conv",
    r"rpn\.head\.cls_logits": "rpn.objectness",
    r"rpn\.head\.bbox_pred": "rpn.offsets",
    r"roi_heads\.box_head\.fc6": "hidden.0",
    r"roi_heads\.box_head\.fc7": "hidden.2",
    r"roi_heads\.box_predictor\.cls_score": "class_head",
    r"roi_heads\.box_predictor\.bbox_pred": "box_head",
}
_CONVERTERS: dict[str, Callable[[Weights], _Converted]] = {  # by a name that only that model has
    "backbone.scale_weight": _ssd300,
    "roi_heads.box_head.fc6.weight": _faster_rcnn,
    "head.regression_head.bbox_ctrness.weight": _fcos,
}


def _renamed(weights: Weights, rules: Mapping[str, Any]) -> Weights:
    def rename(name: str) -> str:
        pattern = next((pattern for pattern in rules if re.match(pattern, name)), None)
        return re.sub(f"^{pattern}", rules[pattern], name) if pattern else name

    return {rename(name): tensor for name, tensor in weights.items()}


def _with_ordinary_norms(weights: Weights) -> Weights:
    """The frozen batch norms of torchvision's Faster R-CNN have no epsilon, and ours have one."""
    result = dict(weights)
    for name, variance in weights.items():
        norm = name.removesuffix("running_var")
        if norm != name and f"{norm}num_batches_tracked" not in weights:
            correction = torch.where(variance > 0, (1 + _NORM_EPS / variance).sqrt(), 1)
            result[f"{norm}weight"] = weights[f"{norm}weight"] * correction
    return result


def _class_names(classes: int, skipped: int) -> tuple[str, ...]:
    from torchvision.models.detection import SSD300_VGG16_Weights

    if classes + skipped == _COCO_OUTPUTS:
        return tuple(SSD300_VGG16_Weights.COCO_V1.meta["categories"][skipped:])
    return tuple(f"class{label}" for label in range(classes))
