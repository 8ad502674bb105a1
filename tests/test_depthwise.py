import copy

import pytest
import torch
from torch import nn

from boxsight.nn.depthwise import DepthwiseConv, use_quick_gradients


@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(12, 8), (7, 9), (1, 2)])
def test_values_and_gradients_are_torchs_own(size, stride, shape):
    torch.manual_seed(0)
    plain = nn.Conv2d(6, 6, size, stride, size // 2, groups=6, bias=False)
    quick = copy.deepcopy(plain)
    use_quick_gradients(quick)
    x = torch.randn(2, 6, *shape).to(memory_format=torch.channels_last).requires_grad_()
    results = [
        (y := conv(x), *torch.autograd.grad(y.sin().sum(), (x, conv.weight)))
        for conv in (plain, quick)
    ]
    assert type(quick) is DepthwiseConv
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_other_convolutions_are_left_alone():
    others = nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1, bias=False),
        nn.Conv2d(4, 4, 3, padding=1, groups=4),
        nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4, bias=False),
        nn.Conv2d(4, 8, 3, padding=1, groups=4, bias=False),
    )
    use_quick_gradients(others)
    assert {type(conv) for conv in others} == {nn.Conv2d}
