"""The names that a family's settings take. They are here so that the command needs no torch."""

from typing import Literal

BoxLoss = Literal[
    "mae", "mse", "huber", "smooth-l1", "log-cosh", "quantile", "iou", "giou", "diou", "ciou"
]
CellLoss = Literal["logistic", "squared"]
RoiOperator = Literal["align", "align-max", "pool"]
RadiusRule = Literal["exact", "wide"]
GridStride = Literal[8, 16, 32]

MOST_ANCHORS = 32  # a cell
MOST_KEYPOINTS = 1000
MOST_WIDTH = 2048
