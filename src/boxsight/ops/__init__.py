"""Tensor operations that detectors are built from. The guide in the docs teaches them."""

from boxsight.ops.anchors import anchor_grid, anchor_shapes, fit_anchors, multibox_anchors
from boxsight.ops.assignment import Level
from boxsight.ops.corners import Corners, corner_pool, pair_corners
from boxsight.ops.grid import decode_grid, encode_grid
from boxsight.ops.heat_maps import find_peaks, gaussian_radius, gaussian_targets
from boxsight.ops.locations import (
    assign_by_location,
    centerness,
    decode_distances,
    encode_distances,
)
from boxsight.ops.matching import (
    BACKGROUND,
    IGNORED,
    anchor_targets,
    assign_by_iou,
    sample_anchors,
)
from boxsight.ops.multibox import multibox_detection
from boxsight.ops.offsets import decode_offsets, encode_offsets
from boxsight.ops.proposals import propose_regions
from boxsight.ops.roi import pyramid_rois, roi_align, roi_pool
from boxsight.ops.targets import Targets
from boxsight.ops.windows import slide_windows, to_convolutional

__all__ = [
    "BACKGROUND",
    "IGNORED",
    "Corners",
    "Level",
    "Targets",
    "anchor_grid",
    "anchor_shapes",
    "anchor_targets",
    "assign_by_iou",
    "assign_by_location",
    "centerness",
    "corner_pool",
    "decode_distances",
    "decode_grid",
    "decode_offsets",
    "encode_distances",
    "encode_grid",
    "encode_offsets",
    "find_peaks",
    "fit_anchors",
    "gaussian_radius",
    "gaussian_targets",
    "multibox_anchors",
    "multibox_detection",
    "pair_corners",
    "propose_regions",
    "pyramid_rois",
    "roi_align",
    "roi_pool",
    "sample_anchors",
    "slide_windows",
    "to_convolutional",
]
