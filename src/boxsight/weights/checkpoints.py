"""Opens a checkpoint of any kind as a torch detector."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from boxsight.card import Card, NmsRule
from boxsight.detectors.base import Detector, Trainable
from boxsight.errors import ModelError, reason
from boxsight.hub.locate import Checkpoint, is_graph
from boxsight.weights.huggingface import import_huggingface
from boxsight.weights.inert import read_inert
from boxsight.weights.saved import load_model
from boxsight.weights.torchvision import import_torchvision, state_dict_in
from boxsight.weights.yolov5 import import_yolov5


def open_checkpoint(checkpoint: Checkpoint) -> tuple[Trainable, Card]:
    path = checkpoint.path
    if is_graph(path):
        raise ModelError("a graph can only be run whole; give the weights that it was made from")
    with blaming_the_checkpoint():
        if path.is_dir():
            return import_huggingface(path, checkpoint.licence)
        if path.suffix.lower() == ".safetensors":
            return load_model(path)
        content = read_inert(path)
        weights = state_dict_in(content)
        return import_torchvision(weights) if weights else import_yolov5(content)


def open_to_run(checkpoint: Checkpoint, proposals: bool) -> tuple[Detector, Card]:
    """The whole of it or, with `proposals`, its first stage."""
    detector, card = open_checkpoint(checkpoint)
    if not proposals:
        return detector, card
    overlapping = NmsRule(None, True)  # they have been through NMS, and are meant to overlap
    return detector.proposer(), replace(card, class_names=("object",), nms=overlapping, conf=0.5)


@contextmanager
def blaming_the_checkpoint() -> Iterator[None]:
    """A foreign file can be wrong in any way, and fail anywhere."""
    try:
        yield
    except (ModelError, ImportError):
        raise
    except Exception as error:
        raise ModelError(f"it cannot be converted: {reason(error)}") from error
