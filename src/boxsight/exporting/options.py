"""What a caller may set for an export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from boxsight.card import Card
from boxsight.errors import SettingsError
from boxsight.inference.options import Options, make_rules
from boxsight.settings import check_choice, check_range, same_setting, setting

Format = Literal["onnx", "openvino"]

_USUAL_MOST, _CANDIDATES_AN_OBJECT = 300, 10


@dataclass(frozen=True)
class ExportOptions:
    """The file's form. Sizes and thresholds go in its card, in place of the model's own."""

    include: Format | Sequence[Format] | None = setting(
        None,
        "One format or both. By default, as --output ends, or else onnx.",
        flag_type=list[Format] | None,
    )
    imgsz: int | Sequence[int] | None = same_setting(Options, "imgsz")
    nms: bool = setting(False, "Put the threshold and NMS in the file, so that it gives objects.")
    conf: float | None = same_setting(Options, "conf")
    iou: float | None = same_setting(Options, "iou")
    agnostic_nms: bool = same_setting(Options, "agnostic_nms")
    max_det: int | None = setting(
        None, "The most objects that the file has room for. By default, 300.", "--topk-all"
    )
    tile: int | None = same_setting(Options, "tile")
    output0: bool = setting(False, "For a YOLOv5 model: write YOLOv5's own input and output.")
    dynamic: bool = setting(False, "Let --output0 take any batch and size, as other exports do.")
    batch_size: int = setting(1, "The batch of --output0, without --dynamic.", "--batch")
    opset: int | None = setting(None, "The version of ONNX's operators.")
    half: bool = setting(False, "Store the weights as float16, which halves the file.")
    int8: bool = setting(False, "Quantise it, which needs --data.")
    tolerance: float = setting(1.0, "The AP points that --int8 may lose. By default, 1.")
    calibration: int = setting(200, "The most images to calibrate --int8 on. By default, 200.")

    def __post_init__(self) -> None:
        self.detection()
        for name in self.formats:
            check_choice("include", name, Format)
        check_range("max-det", self.max_det, 1, 100_000)
        check_range("batch-size", self.batch_size, 1, 1024)
        check_range("opset", self.opset, 11, 99)
        check_range("tolerance", self.tolerance, 0.0, 100.0)
        check_range("calibration", self.calibration, 1, 100_000)
        if self.half and self.int8:
            raise SettingsError("give --half or --int8, not both")
        if self.nms and self.output0:
            raise SettingsError("YOLOv5's layout has no NMS in it: give --nms or --output0")

    @property
    def formats(self) -> list[Format]:
        given = [self.include] if isinstance(self.include, str) else self.include or []
        return list(dict.fromkeys(given))

    @property
    def most(self) -> int:
        return self.max_det or _USUAL_MOST

    @property
    def candidates(self) -> int:
        return _CANDIDATES_AN_OBJECT * max(self.most, _USUAL_MOST)

    def detection(self) -> Options:
        return Options(
            self.imgsz, self.conf, self.iou, self.most, None, self.agnostic_nms, self.tile
        )

    def card(self, source: Card) -> Card:
        rules = make_rules(self.detection(), source)
        return replace(
            source,
            resize=replace(rules.resize, fixed=self.output0 and not self.dynamic),
            nms=replace(source.nms, iou=rules.iou, agnostic=rules.agnostic_nms),
            conf=rules.conf,
            tile=rules.tile,
            layout="output0" if self.output0 else "objects" if self.nms else "candidates",
            int8=self.int8,
        )
