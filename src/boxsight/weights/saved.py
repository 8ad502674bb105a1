"""boxsight's own model file: safetensors, with the card in its metadata. Nothing in it can run."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from boxsight.card import METADATA_KEY, Card
from boxsight.detectors.base import Trainable
from boxsight.detectors.families import FAMILIES
from boxsight.errors import ModelError, reason
from boxsight.files import write_whole
from boxsight.settings import check_range

_PROGRESS_KEY = "boxsight.training"
_PROGRESS_PREFIX = "training/"


class Progress(NamedTuple):
    """What a file holds besides its model, so that a run can go on."""

    facts: str
    tensors: Mapping[str, Tensor]


def save_model(
    path: Path, weights: Mapping[str, Tensor], card: Card, progress: Progress | None = None
) -> None:
    tensors, metadata = dict(weights), {METADATA_KEY: card.to_json()}
    if progress:
        tensors |= {_PROGRESS_PREFIX + name: value for name, value in progress.tensors.items()}
        metadata[_PROGRESS_KEY] = progress.facts
    # Copies, since safetensors refuses weights that are tied.
    plain = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    write_whole(path, safetensors.torch.save(plain, metadata))


def load_model(path: Path) -> tuple[Trainable, Card]:
    metadata, weights = _read(path, progress=False)
    if METADATA_KEY not in metadata:
        raise ModelError("it has no boxsight card; for a Hugging Face model, give its folder")
    card = Card.from_json(metadata[METADATA_KEY])
    if card.family not in FAMILIES:
        raise ModelError(f"its family is {card.family!r}, which needs a newer boxsight")
    build, arguments = FAMILIES[card.family], dict(card.arguments)
    arguments.pop("pretrained", None)  # a file does not get to start a download
    try:
        check_range("dropout", arguments.get("dropout", 0) + 0.0, 0.0, 1.0)
        with torch.device("meta"):  # takes no memory, whatever size the card claims
            build(**arguments).load_state_dict(weights, assign=True)
        detector = build(**arguments)
        detector.load_state_dict(weights)
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise ModelError(f"its weights do not fit its card: {reason(error)}") from error
    if detector.classes != len(card.class_names):
        raise ModelError(f"it has {detector.classes} classes, and {len(card.class_names)} names")
    return detector.eval(), card


def load_progress(path: Path) -> Progress | None:
    metadata, tensors = _read(path, progress=True)
    return Progress(metadata[_PROGRESS_KEY], tensors) if _PROGRESS_KEY in metadata else None


def _read(path: Path, progress: bool) -> tuple[dict[str, str], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = [n for n in file.keys() if n.startswith(_PROGRESS_PREFIX) == progress]  # noqa: SIM118
            tensors = {n.removeprefix(_PROGRESS_PREFIX): file.get_tensor(n).clone() for n in names}
            return file.metadata() or {}, tensors
    except safetensors.SafetensorError as error:
        raise ModelError(f"not a readable safetensors file: {reason(error)}") from error
