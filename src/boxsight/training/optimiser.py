"""The optimiser, and which parameters it treats in which way."""

from collections import defaultdict

from torch.optim import AdamW

from boxsight.detectors.base import Trainable
from boxsight.training.recipe import Recipe


def make_optimiser(detector: Trainable, recipe: Recipe, rate: float) -> AdamW:
    """Each group's `peak` is its highest learning rate. Biases and norms do not decay."""
    pretrained = {weight for layer in detector.trunk() for weight in layer.parameters()}
    kinds = defaultdict(list)
    for weight in detector.parameters():
        if weight.requires_grad:
            kinds[weight in pretrained, weight.ndim > 1].append(weight)
    groups = [
        {
            "params": weights,
            "peak": rate * (recipe.trunk_lr if in_trunk else 1),
            "weight_decay": recipe.weight_decay * decays,
        }
        for (in_trunk, decays), weights in kinds.items()
    ]
    return AdamW(groups, betas=(0.9, 0.99), fused=True)
