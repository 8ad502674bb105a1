from dataclasses import fields, replace

import numpy as np
import pytest
from pictures import save

from boxsight.card import ResizeRule
from boxsight.data import augmentation
from boxsight.data.augmentation import Augmentation
from boxsight.data.batches import Batches
from boxsight.data.dataset import Split
from boxsight.data.findings import Findings, Kind
from boxsight.data.image_cache import ImageCache
from boxsight.data.table import Table
from boxsight.objects import Objects

NOTHING = Augmentation(**{item.name: 0.0 for item in fields(Augmentation)})
NO_COLOUR = Augmentation(hsv_h=0, hsv_s=0, hsv_v=0, flipud=0.5)
RULE = ResizeRule("pad", (128, 128), multiple=32)
CANVAS = (96, 128)


def painted_split(folder, count=6, keypoints=False):
    """Each black image has one pure red, green or blue box, whose colour is its class."""
    random = np.random.default_rng(0)
    corners = random.integers(4, 100, (count, 2))
    boxes = np.hstack([corners, corners + random.integers(50, 80, (count, 2))])
    paths = []
    for index, (x1, y1, x2, y2) in enumerate(boxes):
        pixels = np.zeros((192, 256, 3), np.uint8)
        pixels[y1:y2, x1:x2, index % 3] = 255
        save(folder / f"{index}.png", pixels)
        paths.append(str(folder / f"{index}.png"))
    # The middles of the left and the right edge.
    middle = (boxes[:, 1] + boxes[:, 3]) / 2
    points = np.stack([np.stack([boxes[:, x], middle, middle * 0 + 2], 1) for x in (0, 2)], 1)
    labels = np.arange(count) % 3
    table = Table.of(range(count), boxes, labels, keypoints=points if keypoints else None)
    sizes = np.tile([256, 192], (count, 1))
    return Split("train", paths, [*range(count)], sizes, table, ("r", "g", "b"), (0, 1, 2))


def batches_of(split, size=4, budget=10**9, spill=False, findings=None, seed=0, flip=None):
    images = ImageCache(split, RULE, budget, spill, findings or Findings())
    return Batches(split, images, CANVAS, size, seed, flip)


def colour_mask(pixels, label):
    others = np.delete(pixels, label, 2).max(2)
    return pixels[..., label].astype(int) - others > 127


@pytest.mark.parametrize("step", range(12))
def test_boxes_follow_their_pixels_through_mosaics_flips_and_scaling(tmp_path, step):
    batch = batches_of(painted_split(tmp_path)).make(step, NO_COLOUR)
    y, x = np.mgrid[: CANVAS[0], : CANVAS[1]] + 0.5
    for pixels, objects in zip(*batch, strict=True):
        for label in range(3):
            x1, y1, x2, y2 = objects.boxes[objects.labels == label].T[..., None, None]
            depth = np.minimum(np.minimum(x - x1, x2 - x), np.minimum(y - y1, y2 - y))
            depth, painted = depth.max(0, initial=-9), colour_mask(pixels, label)
            assert painted[depth > 1].all()
            assert not painted[depth < -1].any()


def test_a_turned_box_is_the_upright_one_around_it(tmp_path):
    settings = replace(NOTHING, degrees=45, shear=10)
    batches = batches_of(painted_split(tmp_path))
    checked = 0
    for step in range(10):
        for pixels, objects in zip(*batches.make(step, settings), strict=True):
            if (
                len(objects)
                and objects.boxes.min() > 0
                and (objects.boxes[0, 2:] < (128, 96)).all()
            ):
                rows, columns = np.nonzero(colour_mask(pixels, objects.labels[0]))
                seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
                np.testing.assert_allclose(objects.boxes[0], seen, atol=2)
                checked += 1
    assert checked > 10


def test_with_nothing_to_change_an_epoch_is_each_image_once(tmp_path):
    split = painted_split(tmp_path)
    batches = batches_of(split, size=3)
    for epoch in range(2):
        made = [batches.make(2 * epoch + step, NOTHING) for step in range(batches.per_epoch)]
        boxes = [objects.boxes[0].tolist() for batch in made for objects in batch.objects]
        assert sorted(boxes) == sorted((split.table.boxes / 2).tolist())


def test_a_batch_depends_on_its_seed_and_step_and_on_nothing_else(tmp_path):
    split, settings = painted_split(tmp_path), Augmentation()
    used = batches_of(split)
    wanted = [used.make(step, settings) for step in range(4)][-1].images
    for budget, spill in (10**9, False), (0, False), (40_000, True):
        batches = batches_of(split, budget=budget, spill=spill)
        for _ in range(2):  # the second time is from the cache
            assert (batches.make(3, settings).images == wanted).all()
    assert (batches_of(split, seed=1).make(3, settings).images != wanted).any()


def test_the_cache_holds_no_more_than_its_budget(tmp_path):
    split = painted_split(tmp_path)
    cache = ImageCache(split, RULE, int(2.5 * 96 * 128 * 3), False, Findings())
    first = [cache[index] for index in range(6)]
    assert [cache[index] is first[index] for index in range(6)] == [True] * 2 + [False] * 4


def test_an_unreadable_image_is_named_once_and_teaches_no_objects(tmp_path):
    split, findings = painted_split(tmp_path, count=2), Findings()
    (tmp_path / "1.png").write_bytes(b"not a picture")
    batches = batches_of(split, size=2, findings=findings)
    for step in range(3):
        assert sorted(map(len, batches.make(step, NOTHING).objects)) == [0, 1]
    assert findings.counts[Kind.UNREADABLE_IMAGE] == 1


def test_a_mirror_swaps_left_and_right_keypoints(tmp_path):
    batches = batches_of(painted_split(tmp_path, keypoints=True), flip=(1, 0))
    seen = 0
    for step in range(10):
        for objects in batches.make(step, replace(NO_COLOUR, flipud=0)).objects:
            for box, (left, right) in zip(objects.boxes, objects.keypoints, strict=True):
                for point, edge in (left, box[0]), (right, box[2]):
                    assert point[0] == pytest.approx(edge, abs=1e-3) or not point.any()
                    seen += point[2] == 2
    assert seen > 50


def test_keypoints_with_no_known_mirror_are_never_flipped(tmp_path):
    batch = batches_of(painted_split(tmp_path, keypoints=True)).make(0, replace(NOTHING, fliplr=1))
    assert all(one.keypoints[0, 0, 0] < one.keypoints[0, 1, 0] for one in batch.objects)


def test_a_sliver_is_ignored_and_a_crowd_stays_one():
    boxes = [[0, 0, 10, 10], [48, 0, 68, 10], [40, 20, 60, 30], [70, 0, 80, 10], [0, 20, 30, 40]]
    objects = Objects(boxes, range(5), crowd=[False] * 4 + [True])
    shown = augmentation.warp_objects(objects, np.eye(2, 3), np.array([0, 0, 50, 50]))
    assert shown.labels.tolist() == [0, 1, 2, 4]
    assert shown.crowd.tolist() == [False, True, False, True]
    assert shown.boxes[2].tolist() == [40, 20, 50, 30]


@pytest.mark.parametrize("seed", range(20))
def test_a_focused_tile_shows_its_object_and_no_padding(seed):
    random = np.random.default_rng(seed)
    distortion = augmentation.random_distortion(Augmentation(), random)
    box = np.tile(random.uniform(0, 370, 2), 2) + np.array([0, 0, 30, 30])
    matrix = augmentation.random_position(distortion, (400, 400), (80, 60), random, showing=box)
    corners = box.reshape(2, 2) @ matrix[:, :2].T + matrix[:, 2]
    assert (corners > -1e-6).all() and (corners < (80 + 1e-6, 60 + 1e-6)).all()
    tile = augmentation.warp_image(np.zeros((400, 400, 3), np.uint8), matrix, (80, 60))
    assert not tile[1:-1, 1:-1].any()


def test_colour_changes_keep_grey_grey():
    pixels = np.array([[[90, 90, 90], [200, 30, 30]]], np.uint8)
    random = np.random.default_rng(0)
    assert (augmentation.jitter_colour(pixels, NOTHING, random) == pixels).all()
    changed = np.array(
        [augmentation.jitter_colour(pixels, Augmentation(), random)[0] for _ in range(30)]
    )
    assert np.ptp(changed[:, 0], axis=1).max() <= 1
    assert np.ptp(changed[:, 1], axis=0).min() > 20
