"""Works out which files a model's name, path or Hugging Face id stands for."""

import difflib
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from boxsight.errors import ModelError
from boxsight.files import cache_folder
from boxsight.hub.blueprints import BLUEPRINTS
from boxsight.hub.catalog import CATALOG
from boxsight.hub.download import CONFIG_FILES, WEIGHT_FILES, fetch_file, fetch_huggingface

# Raise this with any change to an importer or a network, so that old conversions are not reused.
CONVERTER_REVISION = 2

_REPOSITORY_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_SUFFIXES = (".pt", ".pth", ".onnx", ".safetensors", ".bin", ".xml", ".engine", ".yaml")


@dataclass(frozen=True)
class Checkpoint:
    """A `.pt`, `.pth`, `.safetensors`, `.onnx` or `.xml` file, or transformers' folder."""

    path: Path
    licence: str | None = None

    def graph(self, proposals: bool = False) -> Path:
        """Where its ONNX form is, or belongs. The name follows the content, so edits are seen."""
        if is_graph(self.path) and not proposals:
            return self.path
        digest = hashlib.sha256(f"{CONVERTER_REVISION} {self.licence}".encode())
        for path in self._files():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return cache_folder("converted") / f"{digest.hexdigest()[:32]}{'-rpn' * proposals}.onnx"

    def _files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        configs = [self.path / name for name in CONFIG_FILES if (self.path / name).exists()]
        weights = sorted(self.path.glob("*.safetensors")) or list(self.path.glob(WEIGHT_FILES[1]))
        if not weights or not (self.path / CONFIG_FILES[0]).exists():
            raise ModelError(
                f"a model's folder needs {CONFIG_FILES[0]} and {WEIGHT_FILES[0]};"
                " for YOLOv5, give the .pt file"
            )
        return configs + weights


def is_graph(model: str | os.PathLike[str]) -> bool:
    """Whether it is ready to run, and so cannot be opened in torch."""
    return Path(model).suffix.lower() in (".onnx", ".xml")


def locate(model: str | os.PathLike[str]) -> Checkpoint:
    """Find a model, and download it if need be."""
    name, path = os.fspath(model), Path(os.path.expanduser(model))  # noqa: PTH111
    # YOLOv5 users write `yolov5s.pt` and expect it to download.
    entry = CATALOG.get(name.lower().removesuffix(".pt"))
    if path.is_file() or (path.is_dir() and (not entry or (path / CONFIG_FILES[0]).exists())):
        return Checkpoint(path)
    if entry and entry.host != "huggingface":
        return Checkpoint(fetch_file(entry.host, entry.address, entry.sha256))
    if entry := entry or next(
        (e for e in CATALOG.values() if e.address == name and "/" in name), None
    ):
        return Checkpoint(fetch_huggingface(entry.address, settled=True), entry.licence)
    if name.lower() in BLUEPRINTS:
        raise ModelError(f"it has to be trained first: boxsight train DATASET --model {name}")
    if name.lower().endswith(_MODEL_SUFFIXES):
        raise ModelError("no such file")
    # A mistyped local path is not sent to the hub.
    if _REPOSITORY_ID.fullmatch(name) and not path.parent.is_dir():
        return Checkpoint(fetch_huggingface(name, settled=False))
    near = difflib.get_close_matches(name.lower(), [*CATALOG, *BLUEPRINTS], n=1)
    hint = f"did you mean {near[0]}?" if near else "`boxsight models` lists the names"
    raise ModelError(f"no such model, file or folder; {hint}")
