"""The flags that choose a model and how it runs."""

from dataclasses import dataclass
from typing import Any

from boxsight.cli.flags import as_flags
from boxsight.errors import SettingsError
from boxsight.hub.catalog import DEFAULT_MODEL
from boxsight.inference.compiler import Precision, check_device
from boxsight.inference.model import Model
from boxsight.loading import load
from boxsight.settings import setting


@dataclass(frozen=True)
class ModelChoice:
    model: str | None = setting(
        None,
        f"A name from `boxsight models`, a trained .onnx, a YOLOv5 .pt, or a Hugging Face id."
        f" By default, {DEFAULT_MODEL}.",
        "--weights",
    )
    precision: Precision = setting(
        "auto", "The default, auto, is bf16 where the processor has it and it suits the model."
    )
    proposals: bool = setting(False, "Give a Faster R-CNN's region proposals, and not its objects.")
    half: bool = setting(False, "The same as --precision auto.")
    device: str = setting("cpu", "Only cpu for now.")

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.half and self.precision == "fp32":
            raise SettingsError("--half and --precision fp32 contradict each other")

    def load(self) -> Model:
        return load(self.model or DEFAULT_MODEL, self.precision, proposals=self.proposals)


ModelFlags: Any = as_flags(ModelChoice, "Model", 1)
