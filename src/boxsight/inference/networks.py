"""Changes to a network that OpenVINO has read, before it is compiled."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from boxsight.card import Card
from boxsight.errors import ModelError
from boxsight.inference.found import candidate_names
from boxsight.privacy import disable_telemetry


class Fixed(NamedTuple):
    """The one input that a graph is specialised for."""

    height: int
    width: int
    k: int


@cache
def openvino() -> Any:
    disable_telemetry()
    import openvino

    return openvino


def for_one_image(network: Any, card: Card, fixed: Fixed | None) -> Any:
    """The part of `network` from `images` and, unless that is fixed, `k` to the candidates.

    In an export `k` is a constant, and NMS may follow. Without those, any setting works on it.
    """
    height, width = fixed[:2] if fixed else (-1, -1)
    if card.layout == "output0":
        network.reshape([1, 3, *(card.resize.size if card.resize.fixed else (height, width))])
        return network
    tensors = {n: out for op in network.get_ops() for out in op.outputs() for n in out.get_names()}
    try:
        images, k, *candidates = (tensors[n] for n in ("images", "k", *candidate_names(card)))
    except KeyError as error:
        raise ModelError(f"its graph has no tensor named {error}") from None
    make = openvino().opset13
    count = make.constant(np.array(fixed.k)) if fixed else make.parameter([], np.int64)
    k.replace(count.output(0))
    candidates = [_before_result(output) for output in candidates]
    network = openvino().Model(candidates, [images.get_node(), *[count] * (not fixed)])
    network.reshape({0: [1, height, width, 3]})
    return network


def keep_regions_exact(network: Any) -> None:
    """In bf16, a region's corners would move by pixels on their way to be cut from a map.

    OpenVINO leaves in float32 only what leads from a convolution to an output, so they become one.
    """
    for node in network.get_ops():
        if node.get_type_name() in ("ROIAlign", "ROIPooling"):
            network.add_outputs(node.input_value(1))


def _before_result(output: Any) -> Any:
    node = output.get_node()
    return node.input_value(0) if node.get_type_name() == "Result" else output
