import numpy as np
import pytest
import torch
from test_anchors import random_boxes

from boxsight import Objects, ops

TALL_AND_WIDE = torch.tensor([[40.0, 120], [150, 60]])
PERSON, CAR = [130, 180, 170, 290], [60, 220, 260, 280]


def encode(*objects, anchors=TALL_AND_WIDE):
    return ops.encode_grid(ops.Targets.of(objects), ops.Level(3, 3, 100), anchors, classes=3)


def test_a_person_in_front_of_a_car_gives_two():
    grid = encode(Objects([CAR, PERSON], [1, 0]))[0]
    assert grid.shape == (3, 3, 2, 8)
    wanted = [[1, 0.5, 0.35, 1.1, 0.4, 1, 0, 0], [1, 0.6, 0.5, 0.6, 2, 0, 1, 0]]
    torch.testing.assert_close(grid[2, 1], torch.tensor(wanted))
    assert grid[..., 0].sum() == 2


def test_a_second_object_of_one_shape_takes_the_other_anchor_and_a_third_is_lost():
    people = [[x, 180, x + 40, 290] for x in (100, 120, 140)]
    assert encode(Objects(people[:2], [0, 0]))[..., 0].sum() == 2
    assert encode(Objects(people, [0, 0, 0]))[..., 0].sum() == 2


def test_with_one_anchor_the_better_fit_keeps_the_cell():
    grid = encode(Objects([CAR, PERSON], [1, 0]), Objects([], []), anchors=TALL_AND_WIDE[:1])
    assert grid[0, 2, 1, 0, 5:].tolist() == [1, 0, 0]
    assert not grid[1].any()


@pytest.mark.parametrize("seed", range(5))
def test_decoding_the_targets_gives_back_the_objects(seed):
    torch.manual_seed(seed)
    objects = Objects(random_boxes(6, side=150), torch.randint(3, (6,)))
    grid = ops.encode_grid(
        ops.Targets.of([objects]), ops.Level(12, 15, 16), torch.rand(6, 2) * 80, 3
    )
    boxes, scores = (part[0] for part in ops.decode_grid(grid, 16))
    rows, labels = scores.nonzero().T
    found, wanted = np.argsort(boxes[rows, 0].numpy()), np.argsort(objects.boxes[:, 0])
    np.testing.assert_allclose(boxes[rows][found], objects.boxes[wanted], atol=1e-4)
    assert labels[found].tolist() == objects.labels[wanted].tolist()
