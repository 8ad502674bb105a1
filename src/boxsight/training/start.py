"""The model that a run starts from."""

import inspect
import os
from typing import Any

from boxsight.card import Card
from boxsight.detectors.base import Trainable
from boxsight.detectors.families import FAMILIES
from boxsight.errors import SettingsError
from boxsight.hub.blueprints import BLUEPRINT_RESIZE, BLUEPRINTS, Blueprint
from boxsight.loading import load_torch
from boxsight.nn.backbone import Backbone
from boxsight.training.options import Options


def starting_model(options: Options) -> tuple[Trainable, Card]:
    """A new model has no classes, and a checkpoint has those that it was trained for."""
    name = os.fspath(options.model)
    if blueprint := BLUEPRINTS.get(name.lower()):
        return _build(blueprint, options)
    if options.backbone or options.scratch or options.width:
        names = ", ".join(BLUEPRINTS)
        raise SettingsError(f"backbone, width and scratch are for {names}, not {name}")
    detector, card = load_torch(name)
    if settings := _settings(card.family, options):
        weights, detector = (
            detector.state_dict(),
            FAMILIES[card.family](**card.arguments | settings),
        )
        try:
            detector.load_state_dict(weights)
        except RuntimeError as error:
            changed = (
                "stride"
                if options.stride not in (None, card.arguments.get("stride"))
                else "anchors"
            )
            raise SettingsError(f"the weights of {name} would not fit the new {changed}") from error
    return detector, card


def _settings(family: str, options: Options) -> dict[str, Any]:
    """Those of the family's arguments that `options` set."""

    def takes(family: str, setting: str) -> bool:
        return setting in inspect.signature(FAMILIES[family]).parameters

    settings = options.family_values()
    for setting in settings:
        if not takes(family, setting):
            others = ", ".join(other for other in FAMILIES if takes(other, setting))
            raise SettingsError(f"{setting.replace('_', '-')} is for {others}, not {family}")
    return settings


def _build(blueprint: Blueprint, options: Options) -> tuple[Trainable, Card]:
    arguments = blueprint.arguments | _settings(blueprint.family, options)
    detector = FAMILIES[blueprint.family](**arguments, pretrained=not options.scratch)
    backbones = [module for module in detector.modules() if isinstance(module, Backbone)]
    for backbone in backbones:
        backbone.check()
    borrowed = "".join(f"; its backbone's is {one.licence}" for one in backbones)
    card = Card(
        family=blueprint.family,
        arguments=detector.arguments,
        class_names=(),
        resize=BLUEPRINT_RESIZE,
        nms=blueprint.nms,
        conf=blueprint.conf,
        licence="your own" + ("" if options.scratch else borrowed),
    )
    return detector, card
