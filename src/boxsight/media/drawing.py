"""Draws objects on an image array or a matplotlib axis."""

import colorsys
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from boxsight.errors import SettingsError
from boxsight.media.images import ImageLike, Pixels, read_image
from boxsight.objects import Object, Objects
from boxsight.settings import check_range, setting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Colour = tuple[int, int, int]

_FONT_WEIGHT = 500
_GOLDEN_RATIO = 0.618034  # steps of this size keep neighbouring classes' hues far apart
_thread = threading.local()


@dataclass(frozen=True)
class Style:
    """How objects are drawn."""

    line_thickness: int | None = setting(None, "In pixels. By default it grows with the image.")
    hide_labels: bool = setting(False, "Draw the boxes alone.")
    hide_conf: bool = setting(False, "Leave scores out of the labels.")
    font: Path | None = setting(None, "A TrueType file, for Chinese, Japanese or Korean names.")

    def __post_init__(self) -> None:
        check_range("line-thickness", self.line_thickness, 1, 1000)
        _font(self.font)

    def caption(self, item: Object) -> str:
        if self.hide_labels:
            return ""
        name = item.name.encode(errors="replace").decode()  # OpenCV takes only valid UTF-8
        return name if self.hide_conf or item.score is None else f"{name} {item.score:.2f}"


def draw(image: ImageLike, objects: Objects, style: Style | None = None) -> Pixels:
    """A copy of `image` with the objects' boxes, labels, scores and keypoints on it."""
    pixels = read_image(image).copy()
    draw_in_place(pixels, objects, style or Style())
    return pixels


def draw_in_place(pixels: Pixels, objects: Objects, style: Style, tile: int | None = None) -> None:
    """As `draw`, without the copy. Lines are as thin as suit a `tile`, where objects are small."""
    thickness = style.line_thickness or max(2, round((tile or max(pixels.shape[:2])) / 400))
    # Last to first, so that the best end on top; captions last, so that no line crosses them.
    items = list(objects)[::-1]
    for item in items:
        x1, y1, x2, y2 = map(round, item.box)
        cv2.rectangle(pixels, (x1, y1), (x2, y2), class_colour(item.label), thickness)
    if objects.keypoints is not None:
        for label, points in zip(objects.labels.tolist(), objects.keypoints, strict=True):
            _draw_keypoints(pixels, points, objects.skeleton, class_colour(label), thickness)
    for item in items:
        if text := style.caption(item):
            _draw_caption(pixels, text, item, thickness, _font(style.font))


def plot_boxes(axis: "Axes", objects: Objects, style: Style | None = None) -> None:
    """Add the objects' boxes and labels to a matplotlib axis that shows their image."""
    from matplotlib.patches import Rectangle

    style = style or Style()
    for item in objects:
        x1, y1, x2, y2 = item.box
        colour = class_colour(item.label)
        fill, ink = ("#{:02x}{:02x}{:02x}".format(*rgb) for rgb in (colour, _ink(colour)))
        width = style.line_thickness or 2
        axis.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=fill, lw=width))
        if text := style.caption(item):
            plate = {"facecolor": fill, "linewidth": 0, "pad": 1.5}
            axis.text(x1, y1, text, color=ink, size=9, va="bottom", bbox=plate, parse_math=False)


@cache
def class_colour(label: int) -> Colour:
    """The RGB colour of a class."""
    hue = (0.58 + label * _GOLDEN_RATIO) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.85, 0.8 if label % 3 == 2 else 0.98)
    return round(red * 255), round(green * 255), round(blue * 255)


def _draw_keypoints(
    pixels: Pixels,
    points: NDArray[np.float32],
    skeleton: tuple[tuple[int, int], ...],
    colour: Colour,
    thickness: int,
) -> None:
    """Those that have a label, or are more likely to be there than not."""
    shown = np.flatnonzero((points[:, 2] > 0.5) & (np.abs(points[:, :2]) < 2**20).all(1))
    places = dict(zip(shown.tolist(), np.rint(points[shown, :2]).astype(int).tolist(), strict=True))
    for start, end in skeleton:
        if start in places and end in places:
            cv2.line(pixels, places[start], places[end], colour, thickness, cv2.LINE_AA)
    for place in places.values():
        cv2.circle(pixels, place, 2 * thickness + 1, (255, 255, 255), -1, cv2.LINE_AA)
        cv2.circle(pixels, place, 2 * thickness, colour, -1, cv2.LINE_AA)


def _ink(background: Colour) -> Colour:
    luma = 0.299 * background[0] + 0.587 * background[1] + 0.114 * background[2]
    return (0, 0, 0) if luma > 150 else (255, 255, 255)


def _font(path: Path | None) -> cv2.FontFace:
    # OpenCV changes a face's size and weight as it draws, so threads cannot share one.
    faces: dict[str, cv2.FontFace] = vars(_thread)
    name = "sans" if path is None else str(path)
    if name not in faces:
        face = cv2.FontFace()
        if not face.set(name):
            raise SettingsError(f"{path}: not a TrueType font")
        faces[name] = face
    return faces[name]


def _draw_caption(
    pixels: Pixels, text: str, item: Object, thickness: int, font: cv2.FontFace
) -> None:
    size = 6 * thickness + 2
    margin = size // 4
    width = cv2.getTextSize((0, 0), text, (0, 0), font, size, _FONT_WEIGHT)[2] + 2 * margin
    height = size + margin
    # Above the box where there is room, else inside it; never off the edge.
    left = max(0, min(round(item.box[0]) - thickness // 2, pixels.shape[1] - width))
    top = round(item.box[1])
    top = top - height if top >= height else max(top, 0)
    colour = class_colour(item.label)
    cv2.rectangle(pixels, (left, top), (left + width, top + height), colour, -1)
    cv2.putText(pixels, text, (left + margin, top + size), _ink(colour), font, size, _FONT_WEIGHT)
