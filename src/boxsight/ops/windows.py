"""A classifier of crops, slid over an image: window by window, or in one convolutional pass."""

import copy
import io
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import Any

import torch
from torch import Tensor, fx, nn

from boxsight.errors import ModelError, reason


def slide_windows(
    classifier: Callable[[Tensor], Tensor], images: Tensor, window: int, stride: int
) -> Tensor:
    """Classify each square window of `images` (B, C, H, W) on its own: (B, outputs, rows, columns).

    This is the slow way, which `to_convolutional` is to be compared with.
    """
    if min(images.shape[2:]) < window:
        raise ValueError(f"the images are smaller than a window of {window} px")
    crops = images.unfold(2, window, stride).unfold(3, window, stride)  # (B, C, rows, columns, ...)
    rows = [[classifier(crop).flatten(1) for crop in row.unbind(2)] for row in crops.unbind(2)]
    return torch.stack([torch.stack(row, 2) for row in rows], 2)


def to_convolutional(classifier: nn.Module, crop: tuple[int, int, int]) -> nn.Module:
    """A copy of a classifier of crops (channels, height, width) that scores every window at once.

    Its dense layers become convolutions, so it takes (B, channels, H, W) and gives (B, outputs,
    rows, columns). Windows lie as far apart as its strides and pools multiply to. The result equals
    `slide_windows` if no layer pads; one that does sees the image around a window, and not zeros.
    If a pool drops a row of a crop, there may be one more row and column than the loop has.

    >>> dense = nn.Sequential(nn.Conv2d(3, 8, 5), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(200, 4))
    >>> to_convolutional(dense, (3, 14, 14))(torch.zeros(1, 3, 28, 28)).shape
    torch.Size([1, 4, 8, 8])
    """
    modes = {name: module.training for name, module in classifier.named_modules()}
    like = next(classifier.parameters(), torch.empty(0))
    example = torch.randn(2, *crop, generator=torch.Generator(), device="cpu").to(like)
    try:
        network = fx.symbolic_trace(copy.deepcopy(classifier).eval())
        run = fx.Interpreter(network, garbage_collect_values=False)
        with torch.no_grad(), redirect_stderr(io.StringIO()):  # fx prints its code at any error
            wanted = run.run(example.clone())
            _rewrite(network, run.env)
            found = network(example)
            mixes = not example.is_meta and _mixes_windows(network, example)
        same = found.shape == (*wanted.shape[:2], 1, 1) and (
            found.is_meta or torch.allclose(found.flatten(1), wanted.flatten(1), 1e-2, 1e-3)
        )
    except Exception as error:  # tracing and running a caller's code can fail in any way
        raise ModelError(f"the classifier cannot be made convolutional: {reason(error)}") from error
    if mixes or not same:
        raise ModelError("the classifier has a step that would not treat each window on its own")
    for name, module in network.named_modules():
        module.training = modes.get(name, classifier.training)
    return network


def _mixes_windows(network: nn.Module, crops: Tensor) -> bool:
    """Whether a window is swayed by all of the image, as it is under a group norm."""
    image = crops[:1].repeat(1, 1, 3, 3)
    before = network(image.clone())[..., 0, 0]
    paddings = (getattr(layer, "padding", 0) for layer in network.modules())
    if any(padding not in (0, (0, 0), "valid") for padding in paddings):  # it sees past its window
        return any(isinstance(one, nn.GroupNorm | nn.InstanceNorm2d) for one in network.modules())
    image[..., 2 * crops.shape[2] :, 2 * crops.shape[3] :] *= 8
    return not torch.allclose(network(image)[..., 0, 0], before, 1e-2, 1e-3)


def _rewrite(network: fx.GraphModule, values: dict[fx.Node, Any]) -> None:
    """`values` holds what each step gave for some crops."""
    # What each vector of the classifier is, for one window, now that it is left as a map.
    extents: dict[fx.Node, tuple[int, int]] = {}
    for node in list(network.graph.nodes):
        inputs = [one for one in node.all_input_nodes if isinstance(values[one], Tensor)]
        if not inputs or node.op == "output" or not isinstance(after := values[node], Tensor):
            continue
        source, before = inputs[0], values[inputs[0]]
        extent = extents[node] = extents.get(source, (1, 1))
        layer = network.get_submodule(str(node.target)) if node.op == "call_module" else None
        name = type(layer).__name__ if layer else getattr(node.target, "__name__", node.target)
        name = str(name).lower().replace("_", "")
        replacement: nn.Module | None = None
        if isinstance(layer, nn.Linear):
            replacement, extents[node] = _as_convolution(layer, extent), (1, 1)
        elif isinstance(layer, nn.BatchNorm1d):
            replacement = _as_norm_of_maps(layer)
        elif name in ("flatten", "view", "reshape", "squeeze") and before.ndim > 2:
            replacement = nn.Identity()
            extents[node] = (before.shape[2], before.shape[3]) if before.ndim == 4 else extent
        elif name in ("adaptiveavgpool2d", "adaptivemaxpool2d", "mean") and before.ndim == 4:
            replacement = _as_fixed_pool(name, before, after)
        elif name in ("softmax", "logsoftmax") and before.ndim == 2:
            replacement = nn.Softmax(1) if name == "softmax" else nn.LogSoftmax(1)
        if replacement is not None:
            target = str(node.target) if layer and layer.state_dict() else f"{node.name}_of_maps"
            network.add_submodule(target, replacement.eval())
            node.op, node.target, node.args, node.kwargs = "call_module", target, (source,), {}
    network.delete_all_unused_submodules()
    network.recompile()


def _as_convolution(dense: nn.Linear, extent: tuple[int, int]) -> nn.Conv2d:
    weight = dense.weight.unflatten(1, (-1, *extent))
    conv = nn.Conv2d(weight.shape[1], len(weight), extent, bias=False, device="meta")
    conv.weight, conv.bias = nn.Parameter(weight, dense.weight.requires_grad), dense.bias
    return conv


def _as_norm_of_maps(norm: nn.BatchNorm1d) -> nn.BatchNorm2d:
    result = nn.BatchNorm2d(norm.num_features, norm.eps, norm.momentum, norm.affine)
    result.load_state_dict(norm.state_dict(), assign=True)
    return result


def _as_fixed_pool(name: str, before: Tensor, after: Tensor) -> nn.Module:
    """An adaptive pool would swallow the whole image."""
    if after.shape[2:] == before.shape[2:]:
        return nn.Identity()
    if after[0].numel() != before.shape[1]:
        raise ValueError("an adaptive pool must give 1x1, or leave a crop's map as it is")
    kind = nn.MaxPool2d if "max" in name else nn.AvgPool2d
    return kind((before.shape[2], before.shape[3]), stride=1)
