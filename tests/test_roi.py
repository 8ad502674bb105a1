from functools import partial

import pytest
import torch
import torchvision
from test_anchors import random_boxes

from boxsight import SettingsError, ops

MAP = torch.arange(64.0).view(1, 1, 8, 8)


@pytest.mark.parametrize(
    ("operator", "region", "wanted"),
    [
        (ops.roi_pool, [0, 3, 7, 8], [[34, 38], [58, 62]]),
        (partial(ops.roi_pool, rule="torchvision"), [0, 3, 6, 7], [[43, 46], [59, 62]]),
        (ops.roi_align, [0, 3, 7, 8], [[31.25, 34.75], [51.25, 54.75]]),
        (partial(ops.roi_align, reduce="max"), [0, 3, 7, 8], [[37.125, 40.625], [57.125, 60.625]]),
    ],
)
@pytest.mark.parametrize("stride", [1, 16])
def test_the_worked_values(operator, region, wanted, stride):
    assert operator(MAP, torch.tensor([[region]]) * stride, 2, stride).tolist() == [[[wanted]]]


def test_pooling_rounds_a_box_to_cells_and_aligning_does_not():
    columns = torch.arange(25.0).expand(1, 1, 25, 25) + 0.5  # each cell holds its own centre

    def cut(operator, side):
        return operator(columns, torch.tensor([[[0, 0, side, side]]]), 1, 32).item()

    assert pytest.approx(20.78, abs=0.005) == 665 / 32 and 665 - 20 * 32 == 25
    assert cut(ops.roi_pool, 665) == cut(ops.roi_pool, 20 * 32)
    assert cut(ops.roi_align, 665) == pytest.approx(665 / 32 / 2)


def assert_same_with_gradients(ours, theirs, features):
    torch.testing.assert_close(ours, theirs)
    upstream = torch.randn_like(ours)
    gradients = (torch.autograd.grad(one, features, upstream) for one in (ours, theirs))
    torch.testing.assert_close(*gradients)


@pytest.fixture(params=range(3))
def scene(request):
    """Some of the regions leave the map, and some are smaller than a cell."""
    torch.manual_seed(request.param)
    return torch.randn(2, 3, 12, 14, requires_grad=True), random_boxes(2, 20, side=80)


@pytest.mark.parametrize("half_pixel", [False, True])
def test_align_is_torchvisions(scene, half_pixel):
    features, regions = scene
    ours = ops.roi_align(features, regions, (3, 4), 8, half_pixel=half_pixel).flatten(0, 1)
    theirs = torchvision.ops.roi_align(features, list(regions), (3, 4), 1 / 8, 2, half_pixel)
    assert_same_with_gradients(ours, theirs, features)


def test_pool_is_torchvisions_under_its_rule(scene):
    features, regions = scene
    ours = ops.roi_pool(features, regions, (3, 4), 8, "torchvision").flatten(0, 1)
    theirs = torchvision.ops.roi_pool(features, list(regions), (3, 4), 1 / 8)
    assert_same_with_gradients(ours, theirs, features)


def test_disjoint_bins_are_plain_slices(scene):
    features, regions = scene[0], scene[1].clamp(max=95)

    def bins(low, high, count):
        low, cells = int(low // 8), max(int(high // 8 - low // 8), 1)
        edges = [low + n * cells // count for n in range(count + 1)]
        return [slice(edges[n], max(edges[n + 1], edges[n] + 1)) for n in range(count)]

    maxima = [
        image[:, rows, columns].amax((1, 2))
        for image, own in zip(features, regions.tolist(), strict=True)
        for x1, y1, x2, y2 in own
        for rows in bins(y1, y2, 3)
        for columns in bins(x1, x2, 4)
    ]
    wanted = torch.stack(maxima).view(2, 20, 3, 4, 3).permute(0, 1, 4, 2, 3)
    assert_same_with_gradients(ops.roi_pool(features, regions, (3, 4), 8), wanted, features)


def test_the_maximum_is_of_bilinear_samples(scene):
    features, regions = scene[0], scene[1].clamp(max=95)
    steps = (torch.arange(6) + 0.5) / 6
    x1, y1, x2, y2 = (regions / torch.tensor([112, 96] * 2) * 2 - 1)[..., None, None].unbind(2)
    x, y = torch.broadcast_tensors(x1 + (x2 - x1) * steps, y1 + (y2 - y1) * steps[:, None])
    grid = torch.stack([x, y], -1).flatten(1, 2)
    samples = torch.nn.functional.grid_sample(features, grid, "bilinear", "border", False)
    wanted = samples.view(2, 3, 20, 3, 2, 3, 2).amax((4, 6)).transpose(1, 2)
    torch.testing.assert_close(ops.roi_align(features, regions, 3, 8, "max"), wanted)


def test_a_pyramid_is_cut_as_torchvision_cuts_it():
    torch.manual_seed(0)
    strides, regions = [4, 8, 16, 32], random_boxes(2, 60, side=512)
    regions[0, 0] = torch.tensor([0, 0, 224, 224])
    regions[1, 0] = torch.tensor([0, 0, 500, 500])
    maps = [torch.randn(2, 2, 512 // n, 512 // n, requires_grad=True) for n in strides]
    named = dict(zip("abcd", maps, strict=True))
    pooler = torchvision.ops.MultiScaleRoIAlign(list(named), 7, 2)
    ours = ops.pyramid_rois(maps, strides, regions, 7, partial(ops.roi_align, half_pixel=False))
    theirs = pooler(named, list(regions), [(512, 512)] * 2)
    assert_same_with_gradients(ours.flatten(0, 1), theirs, maps)


@pytest.mark.parametrize("operator", [ops.roi_align, ops.roi_pool])
def test_no_regions_and_wrong_ones(operator):
    assert operator(MAP, torch.zeros(1, 0, 4), 2).shape == (1, 0, 1, 2, 2)
    for wrong in (torch.zeros(3, 4), torch.zeros(2, 3, 4), torch.tensor([[1, 0, 0, 4, 4]])):
        with pytest.raises(ValueError, match="regions"):
            operator(MAP, wrong, 2)
    with pytest.raises(SettingsError, match="must be one of"):
        operator(MAP, torch.zeros(1, 1, 4), 2, 1, "median")
