"""The model that a run starts from."""

import os

from boxsight.card import Card
from boxsight.detectors.base import Trainable
from boxsight.detectors.families import FAMILIES
from boxsight.errors import ModelError, SettingsError, reason
from boxsight.hub.catalog import BLUEPRINTS, CATALOG, Blueprint
from boxsight.hub.locate import locate
from boxsight.nn.backbone import Backbone
from boxsight.training.options import Options
from boxsight.weights.checkpoints import open_checkpoint

_NOT_TRAINABLE = "the DETR line cannot be trained yet; train sight-n or a YOLOv5 model"


def starting_model(options: Options) -> tuple[Trainable, Card]:
    """A new model has no classes, and a checkpoint has those that it was trained for."""
    name = os.fspath(options.model)
    if blueprint := BLUEPRINTS.get(name.lower()):
        return _build(blueprint, options)
    if options.backbone or options.scratch:
        raise SettingsError(f"backbone and scratch are for {', '.join(BLUEPRINTS)}, not {name}")
    try:
        if (entry := CATALOG.get(name.lower())) and entry.host == "huggingface":
            raise ModelError(_NOT_TRAINABLE)  # before it is downloaded
        checkpoint = locate(name)
        if checkpoint.path.suffix.lower() == ".onnx":
            raise ModelError("an ONNX file cannot be trained; give the .safetensors beside it")
        detector, card = open_checkpoint(checkpoint)
        if not isinstance(detector, Trainable):
            raise ModelError(_NOT_TRAINABLE)
    except (ModelError, OSError) as error:
        raise ModelError(f"{name}: {reason(error)}") from error
    return detector, card


def _build(blueprint: Blueprint, options: Options) -> tuple[Trainable, Card]:
    arguments = blueprint.arguments | ({"backbone": options.backbone} if options.backbone else {})
    detector = FAMILIES[blueprint.family](**arguments, pretrained=not options.scratch)
    backbones = [module for module in detector.modules() if isinstance(module, Backbone)]
    for backbone in backbones:
        backbone.check()
    borrowed = "".join(f"; its backbone's is {one.licence}" for one in backbones)
    card = Card(
        family=blueprint.family,
        arguments=detector.arguments,
        class_names=(),
        resize=blueprint.resize,
        nms=blueprint.nms,
        conf=blueprint.conf,
        licence="your own" + ("" if options.scratch else borrowed),
    )
    return detector, card
