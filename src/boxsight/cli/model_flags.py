"""The flags that choose a model and how it runs."""

from dataclasses import dataclass
from typing import Any

from boxsight.cli.flags import as_flags
from boxsight.devices.choice import DEVICE_HELP, check_device
from boxsight.errors import SettingsError
from boxsight.hub.catalog import DEFAULT_MODEL
from boxsight.inference.compiler import Precision
from boxsight.inference.model import Model
from boxsight.loading import load
from boxsight.settings import setting
from boxsight.team import Team


@dataclass(frozen=True)
class ModelChoice:
    model: str | None = setting(
        None,
        "A name from `boxsight models`, boxsight's .onnx or .safetensors, a YOLOv5 .pt,"
        f" a torchvision .pth, or a Hugging Face id. By default, {DEFAULT_MODEL}.",
        "--weights",
    )
    precision: Precision = setting(
        "auto", "The default, auto, is 16 bits where the device has that and it suits the model."
    )
    proposals: bool = setting(False, "Give a Faster R-CNN's region proposals, and not its objects.")
    half: bool = setting(False, "The same as --precision auto.")
    device: str = setting("auto", DEVICE_HELP)

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.half and self.precision == "fp32":
            raise SettingsError("--half and --precision fp32 contradict each other")

    def load(self) -> Model:
        model = self.model or DEFAULT_MODEL
        return load(model, self.precision, device=self.device, proposals=self.proposals)

    def load_in_turn(self, team: Team) -> Model:
        """One process on each machine goes first, so that only that one downloads and converts."""
        model = None if team.rank.local_number else self.load()
        team.from_all(None)
        return model or self.load()


ModelFlags: Any = as_flags(ModelChoice, "Model", 1)
