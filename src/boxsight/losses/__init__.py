"""Losses. Most give a loss for each element, and leave the sum or the mean to their caller."""

from boxsight.losses.boxes import ciou_loss, diou_loss, giou_loss, iou_loss, offset_loss
from boxsight.losses.cells import logistic_cell_loss, squared_cell_loss
from boxsight.losses.classification import (
    binary_cross_entropy,
    cross_entropy,
    focal,
    hard_negatives,
    heat_map_focal,
    heat_map_loss,
)
from boxsight.losses.embeddings import pull_and_push
from boxsight.losses.multibox import multibox_loss
from boxsight.losses.regression import huber, log_cosh, mae, mse, quantile, smooth_l1

__all__ = [
    "binary_cross_entropy",
    "ciou_loss",
    "cross_entropy",
    "diou_loss",
    "focal",
    "giou_loss",
    "hard_negatives",
    "heat_map_focal",
    "heat_map_loss",
    "huber",
    "iou_loss",
    "log_cosh",
    "logistic_cell_loss",
    "mae",
    "mse",
    "multibox_loss",
    "offset_loss",
    "pull_and_push",
    "quantile",
    "smooth_l1",
    "squared_cell_loss",
]
