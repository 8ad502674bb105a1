"""What a model found in one image."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxsight.errors import ImageError
from boxsight.media.drawing import Style, draw_in_place
from boxsight.media.images import Pixels, encode_image, read_image
from boxsight.media.resize import shrink
from boxsight.media.video import Frame
from boxsight.objects import Objects

_NOTEBOOK_SIDE = 1280


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections(Objects):
    """Objects, best first, that know which image they were found in."""

    source: str | None  # a file's path, or an address without its secrets
    file: str | None = None  # the absolute path of the file behind it, even for a PIL image
    width: int
    height: int
    tile: int | None = None  # the side of the squares that it was cut into
    damage: str | None = None  # the decoder's complaint about a file that it could still read
    pixels: Pixels | None = None  # a stream over files lets these go, so a list of it stays small
    origin: Frame | None = None  # what holds the pixels of a video's frame

    @property
    def frame(self) -> int | None:
        """Its number in a video or a live source, from 1. Frames that were passed over count."""
        return self.origin.number if self.origin else None

    @property
    def time(self) -> float | None:
        """The seconds since that source's first frame."""
        return self.origin.time if self.origin else None

    @property
    def image(self) -> Pixels:
        """The upright RGB image, read again if need be."""
        if self.origin:
            return self.origin.pixels()
        return read_image(str(self.file or self.source)) if self.pixels is None else self.pixels

    def draw(self, **style: Any) -> Pixels:
        """A copy of the image with the objects on it. Keywords are the fields of `Style`."""
        draw_in_place(pixels := self.image.copy(), self, Style(**style), self.tile)
        return pixels

    def save(self, path: str | os.PathLike[str], **style: Any) -> None:
        """Write the drawn image to `path`."""
        path = Path(path)
        if self.file and path.exists() and Path(self.file).exists() and path.samefile(self.file):
            raise ImageError(f"{path}: saving here would overwrite the original")
        content = encode_image(self.draw(**style), path.suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as in a line of `detections.jsonl`."""
        objects: list[dict[str, Any]] = [
            {
                "name": name,
                "class": label,
                "score": score and round(score, 6),
                "box": [round(value, 2) for value in box],
            }
            for name, label, score, box in self
        ]
        if self.keypoints is not None:
            for one, points in zip(objects, self.keypoints.tolist(), strict=True):
                one["keypoints"] = [[round(x, 2), round(y, 2), round(p, 4)] for x, y, p in points]
        when = {} if self.time is None else {"frame": self.frame, "time": round(self.time, 4)}
        size = {"width": self.width, "height": self.height}
        return {"source": self.source, **when, **size, "objects": objects}

    def _title(self) -> str:
        frame = f", frame {self.frame}" if self.frame else ""
        return f"{self.source or 'Image'}{frame} ({self.width}x{self.height})"

    def _repr_jpeg_(self) -> bytes:
        """The picture that a notebook shows."""
        return encode_image(shrink(self.draw(), _NOTEBOOK_SIDE))
