import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from boxsight.objects import Objects
from boxsight.ops.assignment import Level, assign_by_shape, assign_task_aligned
from boxsight.ops.targets import Targets

LEVELS = [Level(8, 12, 8), Level(4, 6, 16)]
CENTRES = torch.tensor(
    [[(x + 0.5) * s, (y + 0.5) * s] for h, w, s in LEVELS for y in range(h) for x in range(w)]
)


def targets_of(*boxes, crowd=None):
    return Targets.of([Objects(boxes, range(len(boxes)), crowd=crowd), Objects([], [])])


def test_yolov5s_rule_takes_the_nearer_neighbours_and_the_anchors_that_fit():
    anchors = torch.tensor([[10.0, 10.0], [80.0, 10.0], [5.1, 39.0]])
    # Centres at cell (2.25, 3.75), and in the corner, where there are no nearer neighbours.
    cells, used = assign_by_shape(anchors, LEVELS[0], targets_of([8, 25, 28, 35], [0, 0, 6, 6]), 4)
    assert cells[0, 0].tolist() == [[2, 3], [1, 3], [2, 4]]
    assert used[0, 0].tolist() == [[True, False, True]] * 3
    assert used[0, 1].tolist() == [[True, False, False], [False] * 3, [False] * 3]
    assert not used[1].any()


@pytest.mark.parametrize("seed", range(10))
def test_task_aligned_assignment_agrees_with_a_plain_loop(seed):
    torch.manual_seed(seed)
    corners = torch.rand(3, 2) * torch.tensor([60, 30])
    truth = torch.cat([corners, corners + 17 + 15 * torch.rand(3, 2)], 1)
    reach = 6 + 12 * torch.rand(len(CENTRES), 4)
    boxes = torch.cat([CENTRES - reach[:, :2], CENTRES + reach[:, 2:]], 1)
    logits = torch.randn(len(CENTRES), 3)
    both = boxes.expand(2, -1, -1), logits.expand(2, -1, -1)
    cells, quality = assign_task_aligned(*both, LEVELS, targets_of(*truth.tolist()), picks=5)

    overlap = box_iou(truth, boxes)
    alignment = logits.T.sigmoid().sqrt() * overlap**6
    inside = ((truth[:, None, :2] < CENTRES) & (truth[:, None, 2:] > CENTRES)).all(2)
    picked = [set((alignment[g] * inside[g]).topk(5).indices.tolist()) for g in range(3)]
    picked = [{cell for cell in own if inside[g, cell]} for g, own in enumerate(picked)]
    for g, own in enumerate(picked):
        rivals = lambda cell: [overlap[n, cell] for n in range(3) if cell in picked[n]]  # noqa: E731
        won = [cell for cell in own if overlap[g, cell] == max(rivals(cell))]
        scale = overlap[g, won].max() / alignment[g, won].max() if won else 0
        found = {
            c: q for c, q in zip(cells[0, g].tolist(), quality[0, g].tolist(), strict=True) if q
        }
        assert found == pytest.approx({c: float(alignment[g, c] * scale) for c in won}, rel=1e-4)
    assert not quality[1].any()


def test_an_object_that_holds_no_cells_centre_is_still_taught():
    boxes = torch.cat([CENTRES - 12, CENTRES + 12], 1).expand(2, -1, -1)
    logits = torch.zeros(2, len(CENTRES), 1)
    assert (
        assign_task_aligned(boxes, logits, LEVELS, targets_of([14, 14, 18, 18])).quality.sum() > 0
    )


def test_crowds_and_empty_boxes_are_not_objects():
    targets = targets_of(
        [0, 0, 17, 9], [30, 30, 30, 50], [40, 8, 60, 30], crowd=[True, False, False]
    )
    assert targets.real.tolist() == [[False, False, True], [False] * 3]
    ignored = targets.ignored_cells(*LEVELS[0])
    assert np.argwhere(ignored.view(2, 8, 12).numpy()).tolist() == [[0, 0, 0], [0, 0, 1]]
