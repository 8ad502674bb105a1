"""One image in, its detections out, for every family."""

import os
from functools import partial
from typing import TypeGuard

from boxsight.errors import ImageError, ModelError
from boxsight.geometry.placement import place
from boxsight.inference.detections import Detections
from boxsight.inference.engine import Engine, Runs
from boxsight.inference.found import Found
from boxsight.inference.options import Rules
from boxsight.inference.schedule import Streak
from boxsight.inference.selection import select
from boxsight.inference.tiling import detect_in_tiles
from boxsight.media.images import ImageLike, Pixels, decode
from boxsight.media.resize import to_canvas
from boxsight.media.video import Frame
from boxsight.objects import Objects


class Predictor:
    """The host's part, which is the same whatever runs the network."""

    def __init__(self, engine: Engine) -> None:
        self._card, self._schedule, self._shared = engine.card, engine.schedule, engine.shared
        self._tiles = Streak()

    def detect(
        self, image: ImageLike | Frame, rules: Rules, runner: Runs, common: bool | Streak
    ) -> Detections:
        """`common` says whether this image's shape is, or is a streak that can tell."""
        source: str | None
        if isinstance(image, Frame):
            frame, source, file = image, image.source, image.file
            pixels, damage = image.pixels(), image.damage
        else:
            frame, source = None, os.fspath(image) if is_path(image) else None
            file = source or getattr(image, "filename", None)
            pixels, damage = decode(image)
        height, width = pixels.shape[:2]
        tile = rules.tile if rules.tile and max(height, width) > rules.tile else None
        if tile:
            found = self._in_tiles(pixels, rules, source or "an image")
        else:
            found = self._look(runner, common, pixels, rules)
        return Detections(
            found.boxes,
            found.labels,
            found.scores,
            keypoints=found.keypoints,
            class_names=self._card.class_names,
            skeleton=self._card.keypoints.skeleton if self._card.keypoints else (),
            source=source,
            file=os.path.abspath(file) if file else None,  # noqa: PTH100
            width=width,
            height=height,
            tile=tile,
            damage=damage,
            pixels=None if frame else pixels,
            origin=frame,
        )

    def _in_tiles(self, pixels: Pixels, rules: Rules, name: str) -> Objects:
        look = partial(self._look, self._shared, self._tiles)
        try:
            return detect_in_tiles(pixels, rules, look, self._schedule.lanes)
        except ImageError as error:
            raise ImageError(f"{name}: {error}") from None

    def _look(
        self, runner: Runs, common: bool | Streak, pixels: Pixels, rules: Rules, alike: int = 1
    ) -> Objects:
        placement = place(pixels.shape[0], pixels.shape[1], rules.resize)
        canvas = to_canvas(pixels, placement, rules.resize.antialias)
        if isinstance(common, Streak):
            alike = max(alike, common.extend(placement.canvas))
            common = alike >= self._schedule.worth_specialising
        first_k = self._schedule.first_k(rules.conf)

        def find(k: int) -> Found:
            return self._fitting_the_card(runner.run(canvas, k, specialise=common and k == first_k))

        found, kept = select(find, first_k, rules)
        points = found.keypoints
        return Objects(
            placement.to_original(found.boxes[kept]),
            found.labels[kept],
            found.scores[kept],
            keypoints=None if points is None else placement.points_to_original(points[kept]),
        )

    def _fitting_the_card(self, found: Found) -> Found:
        """A graph's card can be edited, and the graph does not say how many classes it has."""
        names, layout = self._card.class_names, self._card.keypoints
        if found.labels.max(initial=0) >= len(names):
            raise ModelError(f"its card names {len(names)} classes, and the model has more")
        if layout and (found.keypoints is None or found.keypoints.shape[1] != len(layout.names)):
            raise ModelError("its card's keypoints are not the model's")
        return found


def is_path(image: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(image, str | os.PathLike)
