"""Writes files in YOLOv5's checkpoint format.

Each module also computes its block in the plainest way, as a reference for the tuned network.
"""

import copy
import sys
import types
from unittest import mock

import torch
from torch import nn


class Conv(nn.Module):
    def __init__(self, inputs, outputs, size=1, stride=1, padding=None):
        super().__init__()
        padding = size // 2 if padding is None else padding
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding, bias=False)
        self.bn, self.act = nn.BatchNorm2d(outputs, eps=0.001, momentum=1.0), nn.SiLU()

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Focus(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.conv = Conv(12, outputs, 3)

    def forward(self, x):
        phases = [(0, 0), (1, 0), (0, 1), (1, 1)]
        return self.conv(torch.cat([x[:, :, row::2, column::2] for row, column in phases], 1))


class Bottleneck(nn.Module):
    def __init__(self, width, add):
        super().__init__()
        self.cv1, self.cv2, self.add = Conv(width, width), Conv(width, width, 3), add

    def forward(self, x):
        return self.cv2(self.cv1(x)) + x * self.add


class C3(nn.Module):
    def __init__(self, inputs, outputs, add):
        super().__init__()
        self.cv1, self.cv2, self.cv3 = Conv(inputs, 4), Conv(inputs, 4), Conv(8, outputs)
        self.m = nn.Sequential(Bottleneck(4, add))

    def forward(self, x):
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class SPP(nn.Module):
    def __init__(self, width, windows=(5, 9, 13)):
        super().__init__()
        self.cv1, self.cv2 = Conv(width, 4), Conv(16, width)
        self.m = nn.ModuleList(nn.MaxPool2d(size, 1, size // 2) for size in windows)

    def forward(self, x):
        y = self.cv1(x)
        return self.cv2(torch.cat([y, *(pool(y) for pool in self.m)], 1))


class SPPF(SPP):
    def __init__(self, width):
        super().__init__(width)
        self.m = self.m[0]

    def forward(self, x):
        y = self.cv1(x)
        return self.cv2(torch.cat([y, self.m(y), self.m(self.m(y)), self.m(self.m(self.m(y)))], 1))


class Concat(nn.Module):
    def __init__(self):
        super().__init__()
        self.d = 1

    def forward(self, maps):
        return torch.cat(maps, 1)


class GhostConv(Conv):
    pass


class Detect(nn.Module):
    def __init__(self, channels, strides, anchors, classes):
        super().__init__()
        self.stride = torch.tensor(strides).float()
        self.register_buffer("anchors", torch.tensor(anchors) / self.stride[:, None, None])
        outputs = len(anchors[0]) * (5 + classes)
        self.m = nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs in channels)

    def forward(self, maps):
        """Every anchor's box (N, 4) and class scores (N, C), for one image."""
        boxes, scores = [], []
        for conv, level, stride, anchors in zip(
            self.m, maps, self.stride, self.anchors, strict=True
        ):
            sigma = conv(level)[0].sigmoid().unflatten(0, (len(anchors), -1)).permute(0, 2, 3, 1)
            rows, columns = (torch.arange(side) for side in level.shape[2:])
            cell = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
            center = (2 * sigma[..., :2] - 0.5 + cell) * stride
            size = (2 * sigma[..., 2:4]) ** 2 * anchors[:, None, None] * stride
            boxes.append(torch.cat([center - size / 2, center + size / 2], -1).flatten(0, 2))
            scores.append((sigma[..., 4:5] * sigma[..., 5:]).flatten(0, 2))
        return torch.cat(boxes), torch.cat(scores)


class Segment(Detect):
    pass


class Model(nn.Module):
    def __init__(self, layers, names):
        super().__init__()
        self.names, self.model = names, nn.Sequential(*(layer for _, layer in layers))
        for sources, layer in layers:
            layer.f = sources

    def forward(self, image):
        maps = [image.permute(2, 0, 1)[None] / 255]
        for layer in self.model:
            read = [maps[f + (f >= 0)] for f in ([layer.f] if layer.f == -1 else layer.f)]
            maps.append(layer(read[0] if layer.f == -1 else read))
        return maps[-1]


_SAVED = (Conv, Focus, Bottleneck, C3, SPP, SPPF, Concat, GhostConv, Detect, Segment, Model)


def save_checkpoint(path, network, module="models.common", **extra):
    """Pickle `network` in half precision, with its classes under `module`'s name."""
    home = types.ModuleType(module)
    parents = {module.split(".")[0]: home, module: home}
    content = {"model": copy.deepcopy(network).half(), "ema": None, **extra}
    for kind in _SAVED:
        setattr(home, kind.__name__, kind)
        kind.__module__ = module
    with mock.patch.dict(sys.modules, parents):
        torch.save(content, path)
    return path


def seeded_network(stem=None, pyramid=None, names=("a", "b", "c"), head=Detect, seed=0):
    """A two-level network with random weights, which half precision holds exactly."""
    torch.manual_seed(seed)
    anchors = [[[10, 12], [20, 8]], [[30, 60], [64, 40]]]
    layers = [
        (-1, stem or Conv(3, 8, 6, 2, 2)),
        (-1, Conv(8, 8, 3, 2)),
        (-1, Conv(8, 8, 3, 2)),
        (-1, C3(8, 8, add=True)),
        (-1, Conv(8, 12, 3, 2)),
        (-1, pyramid or SPPF(12)),
        (-1, nn.Upsample(scale_factor=2.0)),
        ([-1, 3], Concat()),
        (-1, C3(20, 8, add=False)),
        ([8, 5], head([8, 12], [8, 16], anchors, len(names))),
    ]
    network = Model(layers, names)
    with torch.no_grad():
        network(torch.randint(0, 256, (128, 128, 3)))  # sets the batch norms' statistics
    return network.eval().half().float()


def colour_network(*between):
    """Each 8x8 cell of a pure colour is an object of that colour, with exactly the cell's box."""
    stem, head = Conv(3, 3, 8, 8, 0), Detect([3], [8], [[[8.0, 8.0]]], 3)
    stem.bn, stem.act = nn.Identity(), nn.Identity()
    with torch.no_grad():
        stem.conv.weight.copy_(torch.eye(3)[..., None, None] / 64)  # each channel's mean
        weight, bias = head.m[0].weight.zero_()[..., 0, 0], head.m[0].bias.zero_()
        # Red scores best and blue worst. The grey padding is all three at once, so of no class.
        weight[4], bias[4] = torch.tensor([22.0, 21.0, 20.0]), -17
        weight[5:], bias[5:] = 24 * torch.eye(3) - 8, -8
    return Model(
        [(-1, one) for one in (stem, *between)] + [([len(between)], head)], ["red", "green", "blue"]
    ).eval()
