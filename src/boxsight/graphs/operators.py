"""ONNX's form of the operators that torch's exporter has none for, or a broken one."""

from collections.abc import Callable
from typing import Any

import torch
from onnx_ir import DataType
from onnxscript import opset18

import boxsight.ops.proposals  # noqa: F401  (it registers `nms_mask`)
from boxsight.card import MAX_INPUT_SIDE

op: Any = opset18

_LONGEST_AXIS = MAX_INPUT_SIDE // 4  # cells of the finest map


def translations() -> dict[Callable[..., Any], Callable[..., Any]]:
    return {
        torch.ops.aten.cummax.default: _cummax,
        torch.ops.boxsight.nms_mask.default: _nms_mask,
        torch.ops.torchvision.roi_pool.default: _roi_pool,
    }


def _nms_mask(boxes, scores, iou: float):  # type: ignore[no-untyped-def]
    most, limit = op.Shape(scores, start=1), op.Constant(value_floats=[iou])
    kept = op.NonMaxSuppression(boxes, op.Unsqueeze(scores, [1]), most, limit)
    places = op.Gather(kept, op.Constant(value_ints=[0, 2]), axis=1)  # of image, class and box
    nothing = op.Expand(op.Constant(value_float=0.0), op.Shape(scores))
    ones = op.Expand(op.Constant(value_float=1.0), op.Shape(places, end=1))
    return op.Cast(op.ScatterND(nothing, places, ones), to=DataType.BOOL)


def _roi_pool(features, rois, scale: float, height: int, width: int):  # type: ignore[no-untyped-def]
    patches = op.MaxRoiPool(features, rois, pooled_shape=[height, width], spatial_scale=scale)
    return patches, patches  # in place of the maxima's indices, which only training reads


def _cummax(x, dim: int):  # type: ignore[no-untyped-def]
    """Each step doubles how far back a cell has looked."""
    axis = dim % len(x.shape)
    swap = [axis if n == 0 else 0 if n == axis else n for n in range(len(x.shape))]
    x = op.Transpose(x, perm=swap)  # so that a shift copies whole rows
    places = op.Range(0, op.Squeeze(op.Shape(x, end=1)), 1)
    for step in range(_LONGEST_AXIS.bit_length() - 1):
        x = op.Max(x, op.Gather(x, op.Max(op.Sub(places, 2**step), 0)))
    x = op.Transpose(x, perm=swap)
    return x, x  # likewise
