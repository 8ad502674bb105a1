"""Deals a dataset's images into training, validation and test sets."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from boxsight.data.dataset import SPLIT_ORDER, Dataset, Split, join_splits
from boxsight.data.inspection import inspect_images
from boxsight.errors import SettingsError


def split_dataset(
    dataset: Dataset,
    ratios: Sequence[float] = (0.8, 0.1, 0.1),
    seed: int = 0,
    tick: Callable[[], object] = lambda: None,
) -> Dataset:
    """Pool all images and deal them anew, so that each class is shared in those `ratios`.

    Copies of one picture stay together. `tick` is called once for each image that is examined.
    """
    shares = np.array(ratios, np.float64)
    if shares.shape not in ((2,), (3,)) or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise SettingsError(
            "ratios are two or three shares, for train, val and test, such as 8 1 1"
        )
    if seed < 0:
        raise SettingsError("seed must not be negative")
    names = [name for name, share in zip(SPLIT_ORDER, shares, strict=False) if share]
    pool = join_splits("pool", list(dataset.splits.values()))
    groups = np.unique(inspect_images(dataset, tick), return_inverse=True)[1]
    if groups.max() + 1 < len(names):
        raise SettingsError(f"{groups.max() + 1} different images cannot fill {len(names)} splits")
    homes = _deal(pool, groups, shares[shares > 0] / shares.sum(), np.random.default_rng(seed))
    # One file that two splits listed is one image.
    once = np.zeros(len(pool), bool)
    once[list({path: at for at, path in reversed(list(enumerate(pool.paths)))}.values())] = True
    splits = {
        name: replace(pool.subset(np.flatnonzero((homes[groups] == number) & once)), name=name)
        for number, name in enumerate(names)
    }
    return replace(dataset, splits=splits)


def _deal(
    pool: Split, groups: NDArray[np.intp], shares: NDArray[np.float64], random: np.random.Generator
) -> NDArray[np.int64]:
    """Each group's split. A group goes where its classes are furthest behind their share."""
    # An image counts as an object of one more class, which keeps the splits' sizes right too.
    objects, columns = pool.table[~pool.table.crowd], len(pool.class_names) + 1
    keys = [groups[objects.images] * columns + objects.labels, groups * columns + columns - 1]
    pairs, amounts = np.unique(np.concatenate(keys), return_counts=True)
    owners, classes = np.divmod(pairs, columns)
    parts = amounts / np.bincount(classes, amounts)[classes]  # of all that class's objects
    starts = np.searchsorted(owners, np.arange(groups.max() + 2))

    # The groups that hold most of a class go first, and the small ones even out what is left.
    order = random.permutation(len(starts) - 1)
    bulk = np.ceil(np.log2(np.maximum.reduceat(parts, starts[:-1])))
    order = order[np.argsort(-bulk[order], kind="stable")]
    held, homes = np.zeros((len(shares), columns)), np.zeros(len(order), np.int64)
    for group in order:
        own = slice(starts[group], starts[group + 1])
        fill = (held[:, classes[own]] + parts[own] / 2) / shares[:, None]
        weights = np.sqrt(parts[own])
        weights[-1] = 3 * weights.sum()  # the sizes of the splits matter most
        homes[group] = home = (fill @ weights).argmin()
        held[home, classes[own]] += parts[own]
    for empty in np.setdiff1d(np.arange(len(shares)), homes):  # a tiny dataset's tenth is nothing
        homes[order[homes[order] == np.bincount(homes).argmax()][-1]] = empty
    return homes
