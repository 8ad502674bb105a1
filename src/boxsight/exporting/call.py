"""`export`, as a Python call and the command both reach it."""

import logging
import os
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from boxsight.card import Card
from boxsight.data.dataset import Dataset
from boxsight.data.discovery import Format
from boxsight.data.reader import read_dataset
from boxsight.errors import ExportError, ModelError, SettingsError
from boxsight.exporting.comparison import (
    Comparison,
    compare,
    require_a_score,
    require_accuracy,
    score,
)
from boxsight.exporting.images import batch_to_compare, choose_images
from boxsight.exporting.options import ExportOptions
from boxsight.exporting.targets import Targets, choose_targets
from boxsight.files import Location
from boxsight.hub.catalog import DEFAULT_MODEL
from boxsight.hub.locate import Checkpoint, locate
from boxsight.inference.compiler import Compiler
from boxsight.inference.engine import openvino_engine
from boxsight.inference.model import Model
from boxsight.loading import naming_in_errors
from boxsight.privacy import disable_telemetry
from boxsight.runs.folder import Destination
from boxsight.settings import share_out
from boxsight.wording import plural

_log = logging.getLogger("boxsight")


@dataclass(frozen=True)
class Export:
    """A file that has passed its checks. It can be given wherever a path can."""

    paths: list[Path]  # one for each format
    card: Card
    reference: str  # what the source was run in
    agreement: dict[str, float]  # by runtime, the share of the source's best candidates it gave
    comparison: Comparison | None  # with a dataset

    @property
    def path(self) -> Path:
        return self.paths[0]

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def export(
    model: Location = DEFAULT_MODEL,
    output: Location | None = None,
    *,
    data: Dataset | Location | None = None,
    format: Format | None = None,
    **settings: Any,
) -> Export:
    """Write a model as a file to deploy, by default in `runs/export/exp`.

    The file is run and compared with its source first and, with `data`, scored. If it falls short,
    `ExportError` is raised and nothing is written. The keywords are the flags of `boxsight export`,
    such as `include`, `imgsz`, `nms` and `int8`.
    """
    options, destination = share_out(settings, ExportOptions, Destination)
    if options.int8 and data is None:
        raise SettingsError("int8 needs a dataset to calibrate and score it on: give --data")
    needed = ["onnx", "onnxruntime", *["nncf"] * options.int8]
    if missing := [name for name in needed if not find_spec(name)]:
        raise ModelError(f"exporting needs boxsight's torch extra; {missing[0]} is not installed")
    disable_telemetry()
    with naming_in_errors(model):
        checkpoint = locate(model)
    targets = choose_targets(checkpoint.path, os.fspath(model), output, options, destination)
    dataset = data if data is None or isinstance(data, Dataset) else read_dataset(data, format)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return _export(model, checkpoint, options, dataset, targets, Path(scratch))
    except ExportError as error:
        raise ExportError(f"{model} is not exported: {error}") from error


def _export(
    model: Location,
    checkpoint: Checkpoint,
    options: ExportOptions,
    dataset: Dataset | None,
    targets: Targets,
    scratch: Path,
) -> Export:
    from boxsight.exporting.building import finish_graph, write_graph
    from boxsight.exporting.parity import check_parity
    from boxsight.exporting.source import Source

    source = Source(model, checkpoint)
    card = options.card(source.card)
    graph, comparison = source.graph(card, options), None
    chosen = choose_images(dataset, options.calibration * options.int8) if dataset else None
    if dataset and chosen:
        before = score(source.model, dataset, chosen.scored, options)
        if options.int8:
            require_a_score(before, options.tolerance)
            _log.info("Calibrating on %s", plural(len(chosen.calibration), "image"))

    graph = finish_graph(graph, card, options, chosen.calibration if chosen else [])
    staged = [scratch / name for name in targets.names]
    for path in staged:
        write_graph(graph, path)

    if dataset and chosen:
        compiler = Compiler(staged[0], "auto", cache=scratch / "compiled")
        exported = Model(openvino_engine(compiler), staged[0].name)
        after = score(exported, dataset, chosen.scored, options)
        comparison = compare(source.model, exported, before, after, options)
        if options.int8:
            require_accuracy(comparison, options.tolerance)
    paths = chosen.scored.paths if chosen else []
    images = batch_to_compare(paths, card, options.batch_size if card.resize.fixed else None)
    wanted, agreement = source.candidates(images, options.candidates), dict[str, float]()
    for path in staged:
        for runtime, share in check_parity(path, card, options, images, wanted).items():
            agreement[runtime] = min(share, agreement.get(runtime, share))
    return Export(targets.keep(staged), card, source.runtime, agreement, comparison)
