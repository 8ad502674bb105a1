import pytest
import torch
import torchvision
from torch import nn
from torchvision.ops import SqueezeExcitation

from boxsight import ModelError, ops
from boxsight.detectors.base import Task
from boxsight.detectors.sliding_window import SlidingWindow


def textbook():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 400), nn.ReLU(), nn.Linear(400, 400), nn.ReLU()),
        *(nn.Linear(400, 4), nn.Softmax(-1)),
    )


class Written(nn.Module):
    """A classifier as people write one, with its `forward` in plain code."""

    def __init__(self, flatten, features=8 * 5 * 5):
        super().__init__()
        self.flatten, self.conv = flatten, nn.Conv2d(3, 8, 5)
        self.first, self.last = nn.Linear(features, 12, bias=False), nn.Linear(12, 4)
        self.norm, self.dropout = nn.BatchNorm1d(12), nn.Dropout()
        self.norm.running_mean.normal_()

    def forward(self, x):
        x = self.flatten(nn.functional.max_pool2d(self.conv(x).relu(), 2))
        x = self.norm(self.first(self.dropout(x)))
        return nn.functional.log_softmax(self.last(x + x.tanh()), dim=-1)


@pytest.mark.parametrize(("side", "cells"), [(14, 1), (16, 2), (28, 8)])
def test_the_worked_example(side, cells):
    torch.manual_seed(0)
    classifier, images = textbook(), torch.randn(2, 3, side, side)
    network = ops.to_convolutional(classifier, (3, 14, 14))
    assert network(images).shape == (2, 4, cells, cells)
    torch.testing.assert_close(network(images), ops.slide_windows(classifier, images, 14, 2))
    assert not any(isinstance(layer, nn.Linear) for layer in network.modules())


@pytest.mark.parametrize(
    ("flatten", "features"),
    [
        (lambda x: x.view(x.size(0), -1), 200),
        (lambda x: x.reshape(-1, 200), 200),
        (lambda x: torch.flatten(x, 1), 200),
        (lambda x: x.mean((2, 3)), 8),
        (lambda x: nn.functional.adaptive_max_pool2d(x, 1).squeeze(3).squeeze(2), 8),
        (nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), 8),
        (nn.Sequential(nn.AdaptiveAvgPool2d(5), nn.Flatten()), 200),
    ],
)
def test_a_users_own_classifier(flatten, features):
    torch.manual_seed(0)
    classifier, images = Written(flatten, features), torch.randn(2, 3, 19, 24)
    before, luck = repr(classifier.state_dict()), torch.get_rng_state()
    network = ops.to_convolutional(classifier, (3, 14, 14))
    assert network.training and classifier.training and repr(classifier.state_dict()) == before
    assert torch.equal(torch.get_rng_state(), luck)
    wanted = ops.slide_windows(classifier.eval(), images, 14, 2)
    torch.testing.assert_close(network.eval()(images), wanted)


@pytest.mark.parametrize(
    "classifier",
    [
        Written(lambda x: x.permute(0, 2, 3, 1).flatten(1)),
        Written(lambda x: x.flatten(1) if x.sum() > 0 else x),
        Written(lambda x: (x / x.amax((2, 3), keepdim=True)).flatten(1)),
        nn.Sequential(nn.Conv2d(3, 4, 5), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(400, 4)),
        nn.Sequential(nn.Flatten(), nn.Linear(588, 8), nn.LayerNorm(8)),
        nn.Sequential(nn.Flatten(), nn.Linear(100, 8)),
        nn.Sequential(
            nn.Conv2d(3, 4, 3, 1, 1), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(784, 4)
        ),
        nn.Sequential(
            nn.Conv2d(3, 4, 3, 1, 1), SqueezeExcitation(4, 2), nn.Flatten(), nn.Linear(784, 4)
        ),
    ],
)
def test_a_classifier_that_would_give_other_numbers_is_refused(classifier):
    with pytest.raises(ModelError, match="classifier"):
        ops.to_convolutional(classifier, (3, 14, 14))


def test_a_network_that_pads_is_converted_too():
    classifier, crop = torchvision.models.resnet18(num_classes=5).eval(), torch.randn(1, 3, 64, 64)
    network = ops.to_convolutional(classifier, (3, 64, 64))
    torch.testing.assert_close(network(crop).flatten(1), classifier(crop))
    assert network(torch.zeros(1, 3, 96, 128)).shape == (1, 5, 2, 3)


def test_the_detector_equals_its_loop():
    torch.manual_seed(0)
    detector = SlidingWindow(width=12, levels=(0, 5), classes=2).eval()
    for head in (detector.class_head, detector.box_head):
        nn.init.normal_(head.weight)
    images = torch.randint(0, 256, (2, 32, 64, 3), dtype=torch.uint8)
    with torch.no_grad():
        torch.testing.assert_close(
            detector.windows(images), detector.windows(images, one_by_one=True), rtol=0, atol=1e-4
        )


def test_the_pyramid_follows_the_objects_sizes():
    detector = SlidingWindow(width=12)
    notes = detector.adapt(Task([-1], torch.tensor([[45.0, 40], [100, 98]])))
    assert notes == ["Windows are for objects of 32 to 128 px"]
    sides = detector.windows(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))[2].diff(dim=0)
    assert detector.arguments["levels"] == [2, 6] and sides[0].tolist() == [8, 0, 8, 0]
