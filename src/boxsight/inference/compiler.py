"""Compiles an exported graph with OpenVINO. Each compiled form is made once and kept on disk."""

import hashlib
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from boxsight.card import METADATA_KEY, Card
from boxsight.errors import ModelError, SettingsError
from boxsight.files import cache_folder, write_whole
from boxsight.inference.networks import Fixed, for_one_image, keep_regions_exact, openvino
from boxsight.settings import check_choice

Precision = Literal["auto", "bf16", "fp16", "fp32"]


@cache
def _core() -> Any:
    return openvino().Core()


def has_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def check_precision(precision: Precision) -> None:
    """Refuse a precision that is unknown, or that this processor lacks."""
    check_choice("precision", precision, Precision)
    if precision == "fp16":
        raise SettingsError("fp16 is for a GPU; use bf16 or fp32")
    if precision == "bf16" and not has_bf16():
        raise SettingsError("this processor has no bf16 instructions; use fp32")


def cause(error: RuntimeError) -> str:
    """OpenVINO lists the source files that an error passed through, and then the cause."""
    return str(error).strip().splitlines()[-1]


def graph_files(path: Path) -> list[Path]:
    """OpenVINO's own format has its weights in a second file."""
    return [path] if _kind(path) == "ONNX" else [path, path.with_suffix(".bin")]


class Compiler:
    """A graph's file, with a card. What is compiled goes in `cache`, or else the user's cache."""

    def __init__(self, path: Path, precision: Precision, cache: Path | None = None) -> None:
        self.path = path.absolute()
        content = "-".join(map(_digest, graph_files(path)))
        self.megabytes = sum(file.stat().st_size for file in graph_files(path)) / 1e6
        self._folder = (cache or cache_folder("compiled")) / content
        self._network: Any = None
        self._reading = threading.Lock()
        self.card = self._read_card()
        if precision == "auto":
            precision = "bf16" if self.card.bf16_safe and has_bf16() else "fp32"
        self.precision = precision

    def compile(self, threads: int, fixed: Fixed | None) -> Any:
        """A graph that runs one image at a time, on the calling thread and `threads - 1` more."""
        core = _core()
        config = {
            # Always stated: left alone, OpenVINO picks a 16-bit type by itself.
            "INFERENCE_PRECISION_HINT": {"bf16": "bf16", "fp32": "f32"}[self.precision],
            "NUM_STREAMS": 1,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,  # pinned, all graphs would fight over the first cores
        }
        processor = [
            core.get_property("CPU", name)
            for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        ]
        identity = repr((openvino().__version__, processor, self.precision, fixed))
        blob = self._folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.blob"
        with suppress(OSError, RuntimeError):  # not there yet, or spoilt
            return core.import_model(openvino().tensor_from_file(blob), "CPU", config)
        try:
            compiled = core.compile_model(self._specialise(fixed), "CPU", config)
        except RuntimeError as error:
            raise ModelError(f"OpenVINO cannot compile the model: {cause(error)}") from error
        _keep(blob, compiled.export_model().getbuffer())
        return compiled

    def _read(self) -> Any:
        with self._reading:
            try:
                self._network = self._network or _core().read_model(self.path)
            except RuntimeError as error:
                raise ModelError(f"not a readable {_kind(self.path)} file") from error
            return self._network.clone()

    def _read_card(self) -> Card:
        copy = self._folder / "card.json"  # saves parsing the whole ONNX file
        with suppress(OSError, UnicodeError, ModelError):
            return Card.from_json(copy.read_text(encoding="utf-8"))
        network = self._read()
        if not network.has_rt_info(["framework", METADATA_KEY]):
            raise ModelError("it has no boxsight card; give the .pt that it was exported from")
        text: str = network.get_rt_info(["framework", METADATA_KEY]).astype(str)
        _keep(copy, text.encode())
        return Card.from_json(text)

    def _specialise(self, fixed: Fixed | None) -> Any:
        network = for_one_image(self._read(), self.card, fixed)
        if self.precision == "bf16":
            keep_regions_exact(network)
        return network


def _kind(path: Path) -> str:
    return "OpenVINO" if path.suffix.lower() == ".xml" else "ONNX"


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except FileNotFoundError:
        raise ModelError(f"it needs {path.name} beside it") from None


def _keep(path: Path, content: bytes | memoryview) -> None:
    # A cache that cannot be written costs time and nothing else.
    with suppress(OSError):
        write_whole(path, content)
