"""Gets a run ready: its data, its model and its plan."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from boxsight.card import Card
from boxsight.data.augmentation import LEAST_SIDE
from boxsight.data.dataset import Dataset, Split
from boxsight.data.discovery import Format
from boxsight.data.views import Views, training_views
from boxsight.detectors.base import Task, Trainable, WithKeypoints
from boxsight.devices.choice import CPU, TORCH_CPU
from boxsight.errors import SettingsError
from boxsight.evaluation.classes import labels_by_name, match_keypoints
from boxsight.geometry.placement import with_size
from boxsight.objects import KeypointLayout
from boxsight.team import Team
from boxsight.training import plan as defaults
from boxsight.training.options import Options
from boxsight.training.plan import Plan
from boxsight.training.recipe import Recipe
from boxsight.training.splits import Splits, choose_splits
from boxsight.training.start import starting_model
from boxsight.wording import plural, some_of


@dataclass(frozen=True)
class Job:
    plan: Plan
    dataset: Dataset
    splits: Splits
    views: Views  # of the training images
    detector: Trainable
    card: Card
    device: str = CPU
    team: Team = field(default_factory=Team)

    def __post_init__(self) -> None:
        if self.plan.batch_size < self.team.rank.count:
            raise SettingsError(
                f"a batch of {self.plan.batch_size} cannot be shared among"
                f" {self.team.rank.count} processes"
            )


def prepare(
    dataset: Dataset,
    format: Format | None,
    options: Options,
    tell: Callable[[str], object],
    device: str = CPU,
    team: Team | None = None,
) -> Job:
    """`tell` is given each choice that the user should know of."""
    hyp, notes = options.recipe_values()
    splits = choose_splits(dataset, options.single_cls)
    torch.default_generator.manual_seed(options.seed)
    detector, card = starting_model(options)
    tile = card.tile if options.tile is None else options.tile or None
    views = training_views(splits.train, tile)
    train = views.closest
    if views.windows is not None:
        notes.append(f"Learning from {len(train):,} tiles of {tile} px")
    elif tile:
        notes.append(f"warning: no training image is larger than a tile of {tile} px")

    trained_here = os.fspath(options.model).lower().endswith(".safetensors")
    side = options.imgsz or (
        max(card.resize.size)
        if trained_here and tile == card.tile
        else max(defaults.default_imgsz(train), detector.least_side)
    )
    resize = with_size(card.resize, (side, side))
    sources = _sources(card, train)
    if kept := [name for name, old in zip(train.class_names, sources, strict=True) if old >= 0]:
        notes.append(f"Classes that the model already knows: {some_of(kept)}")
    shapes = torch.from_numpy(train.box_shapes(resize.size[0])).float()
    notes += detector.adapt(Task(sources, None if options.noautoanchor else shapes))
    layout, remarks = _adapt_keypoints(detector, card.keypoints, dataset.keypoints, train)
    notes += remarks + _too_small(shapes, resize.size[0])

    untrained = {"trunk_lr": 1.0} if options.scratch else {}
    unmirrored = {"fliplr": 0.0, "flipud": 0.0} if layout and not layout.flip else {}
    recipe = Recipe(**{**detector.recipe, **untrained, **hyp, **unmirrored})
    detector.set_dropout(recipe.dropout)
    usual, layers = 0 if options.scratch else detector.frozen, len(detector.trunk())
    team, gpu = team or Team(), device not in (CPU, TORCH_CPU)
    batch_size = options.batch_size
    if batch_size is None or batch_size == -1:
        batch_size = defaults.default_batch_size(
            len(train), gpu, team.rank.count, detector.batch_share
        )
    plan = Plan(
        data=str(dataset.path.absolute()),
        format=format,
        model=os.fspath(options.model),
        imgsz=resize.size[0],
        canvas=defaults.usual_canvas(train, resize),
        batch_size=int(batch_size),
        epochs=options.epochs or (None if options.minutes else defaults.default_epochs(len(train))),
        minutes=options.minutes,
        patience=options.patience,
        frozen=defaults.frozen_layers(options.freeze, layers, usual, len(train)),
        single_cls=options.single_cls,
        seed=options.seed,
        precision=options.precision,
        recipe=recipe,
    )
    for line in [*splits.notes, *notes]:
        tell(line)
    card = replace(
        card,
        arguments=detector.arguments,
        class_names=train.class_names,
        resize=resize,
        bf16_safe=detector.bf16_safe,
        keypoints=layout,
        tile=tile,
    )
    plan = team.from_first(lambda: plan)  # machines may differ in their defaults
    return Job(plan, dataset, splits, views, detector, card, device, team)


def describe(job: Job) -> str:
    plan = job.plan
    epochs = [plural(plan.epochs, "epoch")] if plan.epochs else []
    minutes = [f"{plan.minutes:g} minute{'s' * (plan.minutes != 1)}"] if plan.minutes else []
    frozen = f", {plural(len(plan.frozen), 'layer')} frozen" if plan.frozen else ""
    processes = f" in {count} processes" if (count := job.team.rank.count) > 1 else ""
    kind = job.device.partition(":")[0] if processes else job.device
    device = "" if job.device == CPU else f" on {kind}"
    return (
        f"{plan.model}{device}{processes} at {plan.imgsz} px for {' or '.join(epochs + minutes)},"
        f" in batches of {plan.batch_size}{frozen}"
    )


def _adapt_keypoints(
    detector: Trainable, known: KeypointLayout | None, wanted: KeypointLayout | None, train: Split
) -> tuple[KeypointLayout | None, list[str]]:
    """The keypoints that will be learnt, if any, and notes."""
    points = train.table.keypoints
    wanted = wanted if points is not None and (points[..., 2] > 0).any() else None
    if not isinstance(detector, WithKeypoints):
        note = "warning: this model learns boxes alone; sight and centernet learn keypoints too"
        return None, [note] if wanted else []
    if wanted is None:
        detector.set_keypoints(0)
        note = "warning: the dataset has no keypoints, so the model loses its own"
        return None, [note] if known else []
    count = len(wanted.names)
    note = f"Learning {plural(count, 'keypoint')}"
    if match_keypoints(known, wanted) != (list(range(count)), []):
        detector.set_keypoints(count)
        note += " afresh, since they are not the model's own" if known else ""
    if not wanted.flip:
        note += "; with no flip_idx, or names of left and right, images are not mirrored"
    return wanted, [note]


def _too_small(shapes: torch.Tensor, side: int) -> list[str]:
    share = (shapes.amin(1) < LEAST_SIDE).float().mean().item()
    if share < 0.01:
        return []
    return [
        f"warning: at {side} px, {share:.0%} of the objects are under {LEAST_SIDE:g} px across,"
        " which is too small to learn from; try a larger --img, or --tile"
    ]


def _sources(card: Card, split: Split) -> list[int]:
    """For each of the dataset's classes, the model's class of that name, or -1."""
    labels = labels_by_name(card.class_names, split)
    sources = np.full(len(split.class_names), -1)
    sources[labels[labels >= 0]] = np.flatnonzero(labels >= 0)
    return sources.tolist()
