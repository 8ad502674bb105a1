"""What each source's files are called in a detect run. No two sources share a name."""

import re
from collections.abc import Sequence
from pathlib import Path

from boxsight.inference.detections import Detections
from boxsight.media.addresses import is_remote, public_names
from boxsight.media.images import IMAGE_SUFFIXES
from boxsight.media.video import is_video
from boxsight.naming import fold, output_stems, safe_name

_OF_A_FRAME = re.compile(r"(.*)_[1-9]\d*", re.DOTALL)


class OutputNames:
    """`stems` are by the `source` that a result has, in the order in which results come."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.remote = set(remote := public_names(filter(is_remote, sources)).values())
        paths = {source: source for source in sources if not is_remote(source)}
        paths |= {name: _as_a_path(number, name) for number, name in enumerate(remote)}
        by_path = output_stems(paths.values())
        self.stems = {source: by_path[path] for source, path in paths.items()}
        self._taken = set(map(fold, self.stems.values()))
        streams = {name for name in remote if Path(name).suffix.lower() not in IMAGE_SUFFIXES}
        videos = [source for source in self.stems if is_video(source) or source in streams]
        self.has_video = bool(videos)
        # Frame 1 of clip.mp4 is clip_1, which an image may be too.
        clashing = {found[1] for stem in self._taken if (found := _OF_A_FRAME.fullmatch(stem))}
        for source in (source for source in videos if fold(self.stems[source]) in clashing):
            while (stem := fold(self.stems[source])) in clashing or stem in self._taken:
                self.stems[source] += "_video"
            self._taken.add(stem)
        self._ours = set(self.stems.values())
        self._of_videos = {self.stems[source] for source in videos}

    def stem(self, found: Detections) -> str:
        """Of its labels and crops."""
        return self.stems[str(found.source)] + (f"_{found.frame}" if found.frame else "")

    def picture(self, found: Detections) -> str:
        """The annotated image, or the video that the frame is in."""
        suffix = Path(str(found.source)).suffix
        suffix = ".mp4" if found.frame else suffix if suffix.lower() in IMAGE_SUFFIXES else ".jpg"
        return self.stems[str(found.source)] + suffix

    def is_taken(self, stem: str) -> bool:
        """Whether some system would take it for a source's."""
        return fold(stem) in self._taken

    def is_ours(self, stem: str) -> bool:
        """Whether this run could write it."""
        frame = _OF_A_FRAME.fullmatch(stem)
        return stem in self._ours or (frame is not None and frame[1] in self._of_videos)


def _as_a_path(number: int, name: str) -> str:
    """A file to stand for a camera or an address: the end of its path, or else its host."""
    place = name.rpartition("://")[2].strip("/")
    stem = Path(place).stem if "/" in place else place.replace(" ", "")
    return f"{number + 1}/{safe_name(stem)}.stream"
