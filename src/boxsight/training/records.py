"""The folder of a training run, and the files in it that are for people."""

import csv
import io
import os
from pathlib import Path

import msgspec
import yaml

from boxsight.data.batches import Batch
from boxsight.data.writers.coco import encode_coco
from boxsight.files import remove_partial_files, write_whole
from boxsight.media.images import encode_image
from boxsight.training.folders import WeightFiles
from boxsight.training.history import Epoch, History
from boxsight.training.job import Job
from boxsight.training.options import family_settings
from boxsight.training.pictures import batch_sheet, curves

_OF_A_FINISHED_RUN = ("curves.png", "metrics.json", "report.html", "held_out.json")


class Records:
    """All is written anew from the history, so a resumed run has no doubled or stale rows."""

    def __init__(self, folder: Path, job: Job, history: History, first_batch: Batch) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._folder, self._history = folder, history
        remove_partial_files(folder)
        remove_partial_files(WeightFiles(folder).best.parent)
        for stale in *(folder / name for name in _OF_A_FINISHED_RUN), *folder.glob("events.out.*"):
            stale.unlink(missing_ok=True)

        write_settings(folder, job)
        write_whole(folder / "hyp.yaml", job.plan.recipe.to_yaml())
        sheet = batch_sheet(first_batch, job.card.class_names)
        write_whole(folder / "batch.jpg", encode_image(sheet, quality=88))
        if job.splits.held_out:
            files = list(map(os.path.abspath, job.splits.val.paths))
            write_whole(folder / "held_out.json", encode_coco(job.dataset, job.splits.val, files))
        self._board = SummaryWriter(str(folder.absolute()), flush_secs=10)
        for epoch in history.epochs:
            self.log(epoch)

    def log(self, epoch: Epoch) -> None:
        for name, value in epoch.columns().items():
            if value is not None and name not in ("epoch", "seconds"):
                self._board.add_scalar(name, value, epoch.number)

    def write_results(self) -> None:
        rows, text = [epoch.columns() for epoch in self._history.epochs], io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerows(rows[:1])
        table.writerows(["" if v is None else f"{v:.7g}" for v in row.values()] for row in rows)
        write_whole(self._folder / "results.csv", text.getvalue())

    def draw_curves(self) -> None:
        if self._history.epochs:
            picture = io.BytesIO()
            curves(self._history).savefig(picture, format="png")
            write_whole(self._folder / "curves.png", picture.getvalue())

    def close(self) -> None:
        self._board.close()


def write_settings(folder: Path, job: Job) -> None:
    """The plan and the family's settings. `hyp.yaml` holds the recipe, as `--hyp` reads it."""
    settings = msgspec.to_builtins(job.plan)
    del settings["recipe"]
    settings |= family_settings(job.card)
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)
    write_whole(folder / "settings.yaml", text)
