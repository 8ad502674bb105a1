"""The hyperparameters, and the files that hold them."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from boxsight.data.augmentation import Augmentation
from boxsight.data.text import number
from boxsight.errors import SettingsError, reason
from boxsight.settings import bounded, from_keywords

_MAX_FILE_BYTES = 100_000
# YOLOv5's files give these for SGD, whose rate would wreck a network under another optimiser.
_SGD_KEYS = ("lr0", "lrf", "weight_decay")
_YOLOV5_KEYS = (
    *("momentum", "warmup_epochs", "warmup_momentum", "warmup_bias_lr"),
    *("box", "cls", "cls_pw", "obj", "obj_pw", "iou_t", "anchor_t", "anchors", "fl_gamma"),
    *("label_smoothing", "perspective", "mixup", "copy_paste"),
)


@dataclass(frozen=True)
class Recipe(Augmentation):
    """How a model learns. A share is of the whole schedule, whether that is epochs or minutes."""

    lr0: float = bounded(0.001, 0, 1e9)  # the highest rate, for batches of 8
    lrf: float = bounded(0.02, 0, 1)  # the last rate, as a share of that
    trunk_lr: float = bounded(1.0, 0, 10)  # times the rate, for the layers that came pretrained
    weight_decay: float = bounded(0.1, 0, 10)
    warmup: float = bounded(0.04, 0, 0.5)  # the share over which the rate rises
    ease: float = bounded(0.1, 0, 1)  # the last share, which has no mosaics
    average: float = bounded(0.08, 0, 1)  # about the share of the steps so far that is averaged
    dropout: float = bounded(0.0, 0, 0.9)

    def to_yaml(self) -> str:
        return yaml.safe_dump(asdict(self), sort_keys=False)


def read_hyp(
    hyp: str | os.PathLike[str] | Mapping[str, Any] | None,
) -> tuple[dict[str, float], list[str]]:
    """The values that a YAML file or a mapping sets, and notes on any that do not apply."""
    source = os.fspath(hyp) if isinstance(hyp, str | os.PathLike) else "hyp"
    try:
        content = _read_yaml(source) if isinstance(hyp, str | os.PathLike) else hyp or {}
        given = {str(key).lower(): number(value, str(key)) for key, value in content.items()}
        foreign = _YOLOV5_KEYS + (_SGD_KEYS if "momentum" in given else ())
        values = {key: value for key, value in given.items() if key not in foreign}
        from_keywords(Recipe, values)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise SettingsError(f"{source}: {reason(error)}") from error
    unused = ", ".join(key for key, value in given.items() if key in foreign and value)
    note = f"warning: {source}: these are for YOLOv5's own trainer, and are not used: {unused}"
    return values, [note] if unused else []


def _read_yaml(name: str) -> dict[str, Any]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"a file of hyperparameters may be {_MAX_FILE_BYTES:,} bytes at most")
    content = yaml.load(path.read_text(encoding="utf-8-sig").expandtabs(2), yaml.BaseLoader)
    if not isinstance(content, dict) or not all(isinstance(v, str) for v in content.values()):
        raise ValueError("each line must be a name and a number, such as `lr0: 0.001`")
    return content
