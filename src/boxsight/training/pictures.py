"""Pictures of a training run: what the model is shown, and how it fares."""

from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from boxsight.data.batches import Batch
from boxsight.data.pictures import BLUE, ORANGE, new_figure
from boxsight.media.drawing import Style, draw_in_place
from boxsight.media.images import Pixels
from boxsight.training.history import SCORE_TITLES, History

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _MOST_IMAGES, _GAP = 4, 16, 3
_MOST_CAPTIONS = 12  # more would hide the image
_WHITE = (255, 255, 255)


def batch_sheet(batch: Batch, class_names: tuple[str, ...]) -> Pixels:
    """The augmented images with their labels. Ignored regions are outlined in white."""
    images = batch.images[:_MOST_IMAGES].copy()
    for pixels, objects in zip(images, batch.objects, strict=False):
        assert objects.crowd is not None
        for x1, y1, x2, y2 in objects.boxes[objects.crowd].round().astype(int).tolist():
            cv2.rectangle(pixels, (x1, y1), (x2, y2), _WHITE)
        real = replace(objects[~objects.crowd], class_names=class_names)
        draw_in_place(pixels, real, Style(line_thickness=1, hide_labels=len(real) > _MOST_CAPTIONS))
    columns = min(_COLUMNS, len(images))
    margins = (0, -len(images) % columns), (_GAP, _GAP), (_GAP, _GAP), (0, 0)
    tiles = np.pad(images, margins, constant_values=32)
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, len(tiles) // columns)])


def curves(history: History) -> "Figure":
    """Each loss, and the validation scores, by epoch."""
    epochs, scored, best = history.epochs, history.scored, history.best
    figure, (*panels, scores) = new_figure(len(epochs[0].losses) + 1, side=3.6)
    for panel, name in zip(panels, epochs[0].losses, strict=True):
        values = [epoch.losses[name] for epoch in epochs]
        panel.plot([epoch.number for epoch in epochs], values, color=BLUE, marker=".", markersize=3)
        panel.set(title=f"Training: {name} loss", xlabel="epoch")
    for name in epochs[0].scores():
        values = [getattr(epoch, name) or 0 for epoch in scored]
        colour, line = BLUE if "50" in name else ORANGE, ".:" if "point" in name else ".-"
        scores.plot(
            [e.number for e in scored], values, line, color=colour, label=SCORE_TITLES[name]
        )
    verdict = f": best AP {best.ap:.3f}, epoch {best.number}" if best else ""
    scores.set(title=f"Validation{verdict}", xlabel="epoch", ylim=(0, 1.02))
    for panel in *panels, scores:
        panel.locator_params("x", integer=True)
    scores.legend(frameon=False, loc="lower right")
    return figure
