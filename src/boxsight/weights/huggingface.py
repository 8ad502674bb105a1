"""Imports a detection model that transformers saved to a folder."""

from pathlib import Path
from typing import Any

import msgspec
import torch

from boxsight.card import Card, NmsRule, ResizeRule
from boxsight.detectors.detr import MODEL_TYPES, Detr
from boxsight.errors import ModelError

# A softmax over a background class is surer of itself than independent sigmoids are.
_SOFTMAX_CONF, _SIGMOID_CONF = 0.7, 0.5
_PYRAMID_STRIDE = 32


def import_huggingface(folder: Path, licence: str | None = None) -> tuple[Detr, Card]:
    """The detector in `folder`. Only transformers' own classes run, never code that it holds."""
    import transformers

    model_type = msgspec.json.decode((folder / "config.json").read_bytes()).get("model_type")
    if model_type not in MODEL_TYPES:
        raise ModelError(f"its model type is {model_type!r}; supported: {', '.join(MODEL_TYPES)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    local = {"local_files_only": True, "trust_remote_code": False}
    network, report = transformers.AutoModelForObjectDetection.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",  # stated, since a config may name a kernel to download
        output_loading_info=True,
        **local,
    )
    if report["missing_keys"]:  # transformers would fill them at random
        raise ModelError(f"it has no weights for {min(report['missing_keys'])}")

    config = network.config
    background = model_type == "detr" or not config.use_focal_loss
    if (folder / "preprocessor_config.json").exists():
        processor = transformers.AutoImageProcessor.from_pretrained(folder, **local)
    elif model_type == "detr":  # saving a model alone leaves its processor out
        processor = transformers.DetrImageProcessor()
    else:
        processor = transformers.RTDetrImageProcessor()
    mean, std = _normalisation(processor)
    described = msgspec.json.decode(config.to_json_string(use_diff=False))
    detector = Detr(described, mean, std, background, config.num_labels, network=network)
    card = Card(
        family="detr",
        arguments=detector.arguments,
        class_names=tuple(
            str(config.id2label.get(label, f"class{label}")) for label in range(config.num_labels)
        ),
        resize=_resize_rule(processor, 1 if model_type == "detr" else _PYRAMID_STRIDE),
        nms=NmsRule(iou=None, one_class_per_box=background),
        conf=_SOFTMAX_CONF if background else _SIGMOID_CONF,
        licence=licence or "as its publisher states",
        bf16_safe=detector.bf16_safe,
    )
    return detector.eval(), card


def _normalisation(processor: Any) -> tuple[list[float], list[float]]:
    scale = processor.rescale_factor if processor.do_rescale else 1.0
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = ((torch.tensor(value).expand(3) / scale).tolist() for value in (mean, std))
    return mean, std


def _resize_rule(processor: Any, multiple: int) -> ResizeRule:
    size = {name: value for name, value in dict(processor.size).items() if value}
    if {"height", "width"} <= size.keys():
        return ResizeRule("stretch", (size["height"], size["width"]), multiple, antialias=True)
    if {"shortest_edge", "longest_edge"} <= size.keys():
        longest = size["longest_edge"], size["longest_edge"]
        return ResizeRule("fit", longest, multiple, size["shortest_edge"], antialias=True)
    if {"max_height", "max_width"} <= size.keys():
        return ResizeRule("fit", (size["max_height"], size["max_width"]), multiple, antialias=True)
    raise ModelError(f"its image processor has a size that is not supported: {size}")
