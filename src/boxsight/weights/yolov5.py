"""Imports YOLOv5's `.pt` files. The network is built from the modules that the file holds."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from boxsight.card import Card, NmsRule, ResizeRule
from boxsight.detectors.yolov5 import ACTIVATIONS, Spec, YoloV5
from boxsight.errors import ModelError

LICENCE = "GPL-3.0 or AGPL-3.0, as the YOLOv5 release that made it"
MAX_MODULES = 20_000  # YOLOv5x6 has under 1,000
MAX_WEIGHTS = 500_000_000  # an ONNX file holds 2 GB

_PLAIN_BLOCKS = ("Bottleneck", "C3", "BottleneckCSP")
_CONV_ARGUMENTS = ("stride", "padding", "dilation", "groups")


def import_yolov5(checkpoint: Any) -> tuple[YoloV5, Card]:
    """The detector in an official or user-trained checkpoint, as `read_inert` gives it."""
    network = _find_network(checkpoint)
    stack = _parts(network)["model"]
    *layers, detect = _parts(stack).values()
    if _kind(detect) != "Detect":
        raise ModelError(f"it ends in a {_kind(detect)} layer; only Detect models are supported")
    if _kind(layers[0]) == "Focus":
        layers[0] = stack._modules["0"] = _focus_as_conv(layers[0])
    if _kind(layers[0]) != "Conv":
        raise ModelError(f"its first layer is a {_kind(layers[0])}, which is not supported")
    weights = _weights(stack)

    head = _head_arguments(detect)
    arguments: dict[str, Any] = {
        "layers": [_spec(layer) for layer in layers],
        "sources": [_sources(layer, index) for index, layer in enumerate([*layers, detect])],
        "head": head,
    }
    detector = YoloV5(**arguments)
    # Not strict about extras: the head's anchors are arguments here, and older files cache grids.
    if missing := detector.model.load_state_dict(weights, strict=False).missing_keys:
        raise ModelError(f"it has no weights for {missing[0]}")
    card = Card(
        family="yolov5",
        arguments=detector.arguments,
        class_names=_class_names(network, head["classes"]),
        resize=ResizeRule("pad", (640, 640), multiple=max(32, *head["strides"])),
        nms=NmsRule(iou=0.45, one_class_per_box=True),
        conf=0.25,
        licence=LICENCE,
    )
    return detector.eval(), card


def _kind(module: Any) -> str:
    return type(module).__name__


def _parts(module: Any) -> dict[str, Any]:
    return {name: part for name, part in module._modules.items() if part is not None}


def _find_network(checkpoint: Any) -> Any:
    network = checkpoint
    if isinstance(checkpoint, dict):
        network = checkpoint.get("ema") or checkpoint.get("model")
    origin = type(network).__module__
    if origin.startswith("ultralytics"):
        raise ModelError("it is from the ultralytics package (YOLOv5u, v8 or later), not YOLOv5")
    if "model" not in getattr(network, "_modules", {}):
        raise ModelError("not a YOLOv5 checkpoint: it holds no YOLOv5 network")
    return network


def _walk(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, part in _parts(module).items():
        yield from _walk(part, f"{prefix}{name}.")


def _weights(stack: Any) -> dict[str, Tensor]:
    weights, total = {}, 0
    for count, (prefix, module) in enumerate(_walk(stack)):
        for name, tensor in (module._parameters | module._buffers).items():
            if tensor is not None:
                weights[prefix + name] = tensor.detach()
                total += tensor.numel()
        if count > MAX_MODULES or total > MAX_WEIGHTS:
            raise ModelError(f"it has over {MAX_MODULES:,} modules or {MAX_WEIGHTS:,} weights")
    for name, tensor in weights.items():
        if tensor.isnan().any():
            raise ModelError(f"its weights hold NaN (in {name}), so its training had diverged")
    return weights


def _sources(layer: Any, index: int) -> list[int]:
    listed = [layer.f] if isinstance(layer.f, int) else layer.f
    return [index + source if source < 0 else source for source in listed] if index else []


def _spec(module: Any) -> Spec:
    kind, parts = _kind(module), _parts(module)
    if kind in ("Conv", "DWConv"):
        # A fused checkpoint has folded each batch norm into its convolution.
        return {"block": "Conv", "bn": {"block": "Identity"}, **_specs(parts)}
    if kind in _PLAIN_BLOCKS:
        shortcut = {"add": bool(module.add)} if kind == "Bottleneck" else {}
        return {"block": kind, **_specs(parts), **shortcut}
    if kind in ("SPP", "SPPF"):
        pools = parts.pop("m")
        if kind == "SPP":
            windows = [pool.kernel_size for pool in _parts(pools).values()]
        else:
            windows = [times * (pools.kernel_size - 1) + 1 for times in (1, 2, 3)]
        return {"block": "PyramidPool", **_specs(parts), "windows": windows}
    if kind == "Sequential":
        return {"block": kind, "parts": [_spec(part) for part in parts.values()]}
    return {"block": kind, **_leaf_arguments(module)}


def _specs(parts: dict[str, Any]) -> dict[str, Spec]:
    return {name: _spec(part) for name, part in parts.items()}


def _leaf_arguments(module: Any) -> dict[str, Any]:
    kind = _kind(module)
    if kind == "Conv2d":
        # From the weight and not the attributes, which pruning leaves as they were.
        outputs, inputs, *kernel = module._parameters["weight"].shape
        return {
            "in_channels": inputs * module.groups,
            "out_channels": outputs,
            "kernel_size": kernel,
            "bias": module._parameters.get("bias") is not None,
            **{name: getattr(module, name) for name in _CONV_ARGUMENTS},
        }
    if kind == "BatchNorm2d":
        features = len(module._buffers["running_mean"])
        return {"num_features": features, "eps": module.eps, "momentum": module.momentum}
    if kind == "Upsample":
        return {"scale_factor": module.scale_factor, "mode": module.mode}
    if kind == "LeakyReLU":
        return {"negative_slope": module.negative_slope}
    if kind in ACTIVATIONS or (kind == "Concat" and module.d == 1):
        return {}
    raise ModelError(f"it has a {kind} layer, which is not supported")


def _focus_as_conv(focus: Any) -> Any:
    """Stacking four pixel phases and convolving them is one convolution of twice the size."""
    block = _parts(focus)["conv"]
    conv = _parts(block)["conv"]
    # The phases are stacked as (row, column) = (0, 0), (1, 0), (0, 1), (1, 1).
    phases = conv._parameters["weight"].unflatten(1, (2, 2, -1))  # out, column, row, in, h, w
    conv._parameters["weight"] = phases.permute(0, 3, 4, 2, 5, 1).flatten(4, 5).flatten(2, 3)
    conv.stride = tuple(2 * step for step in conv.stride)
    conv.padding = tuple(2 * pad for pad in conv.padding)
    block.f = focus.f
    return block


def _head_arguments(detect: Any) -> dict[str, Any]:
    convs = [conv._parameters["weight"] for conv in _parts(_parts(detect)["m"]).values()]
    strides = torch.as_tensor(detect.stride).float()
    anchors = detect._buffers["anchors"].float() * strides[:, None, None]
    if isinstance(in_pixels := detect._buffers.get("anchor_grid"), Tensor):
        anchors = in_pixels.float().reshape(anchors.shape)  # what releases before v6 decode with
    return {
        "channels": [weight.shape[1] for weight in convs],
        "strides": strides.int().tolist(),
        "anchors": anchors.tolist(),
        "classes": len(convs[0]) // anchors.shape[1] - 5,
    }


def _class_names(network: Any, classes: int) -> tuple[str, ...]:
    names = getattr(network, "names", None)
    pairs = names.items() if isinstance(names, dict) else ()
    if isinstance(names, list | tuple):
        pairs = dict(enumerate(names)).items()
    known = {str(key): str(name) for key, name in pairs if isinstance(name, str | int | float)}
    return tuple(known.get(str(label), f"class{label}") for label in range(classes))
