"""Box geometry. Boxes are x1, y1, x2, y2, with y pointing down.

The conversions and IoUs take NumPy arrays or torch tensors. NMS takes NumPy arrays.
"""

from boxsight.geometry.anchors import kmeans_anchors
from boxsight.geometry.boxes import box_area, center_to_corners, clip_boxes, corners_to_center
from boxsight.geometry.overlap import ciou, diou, giou, iou, pairwise_iou
from boxsight.geometry.suppression import nms, soft_nms

__all__ = [
    "box_area",
    "center_to_corners",
    "ciou",
    "clip_boxes",
    "corners_to_center",
    "diou",
    "giou",
    "iou",
    "kmeans_anchors",
    "nms",
    "pairwise_iou",
    "soft_nms",
]
