"""The full-size models, against torchvision's own with the same seeded weights."""

import argparse
import re

import numpy as np
import pytest
import torch
from torchvision.models import detection
from torchvision.ops import FrozenBatchNorm2d
from torchvision_models import detect, seeded_faster_rcnn, seeded_fcos, seeded_ssd

import boxsight
from boxsight.detectors.cost import measure
from boxsight.geometry.placement import place
from boxsight.hub.catalog import CATALOG
from boxsight.inference.found import Found
from boxsight.inference.options import Options, make_rules
from boxsight.inference.selection import select


@pytest.fixture(scope="module")
def ssd():
    return seeded_ssd()


@pytest.fixture(scope="module")
def faster_rcnn():
    return seeded_faster_rcnn()


def reopen(content, folder, **options):
    torch.save(content, folder / "model.pth", **options)
    return boxsight.load_torch(folder / "model.pth")


def assert_same_detections(model, detector, card, shape, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)

    @torch.no_grad()
    def find(k):
        return Found(*(part[0].numpy() for part in detector(torch.from_numpy(pixels)[None], k)[:4]))

    found, kept = select(find, 4096, make_rules(Options(**options), card))
    boxes, scores, labels = detect(model, pixels)
    assert len(boxes) > 20 and len(set(labels)) > 3
    np.testing.assert_allclose(found.scores[kept], scores, atol=1e-4)
    gaps = np.abs(boxes[:, None] - found.boxes[kept]).max(2)  # near ties may change places
    assert ((gaps < 0.02) & (labels[:, None] == found.labels[kept])).any(1).all()


def test_ssd300_gives_torchvisions_detections(ssd, tmp_path):
    detector, card = reopen(ssd.state_dict(), tmp_path)
    assert_same_detections(ssd, detector, card, (300, 300), conf=0.01, max_det=200)
    assert card.class_names[:2] == ("person", "bicycle") and len(card.class_names) == 90
    entry = CATALOG["ssd300-vgg16"]
    wanted = pytest.approx((entry.million_parameters, entry.gflops), rel=0.005)
    assert measure(detector, 300, 300) == wanted
    assert detector(torch.zeros(1, 64, 400, 3, dtype=torch.uint8), 5).boxes.isfinite().all()


def test_faster_rcnn_gives_torchvisions_detections(faster_rcnn, tmp_path):
    saved = {"model": faster_rcnn.state_dict(), "args": argparse.Namespace(lr=0.1)}
    faster_rcnn.transform.min_size = (150,)  # so that it resizes nothing
    detector, card = reopen(saved, tmp_path)
    assert_same_detections(faster_rcnn, detector, card, (150, 205), conf=0.05, max_det=100)
    assert not any(layer.training for layer in detector.train().backbone.modules())


def test_fcos_gives_torchvisions_detections(tmp_path):
    model = seeded_fcos()
    model.transform.min_size = (150,)
    detector, card = reopen(model.state_dict(), tmp_path)
    assert_same_detections(model, detector, card, (150, 205), conf=0.2, max_det=100)
    assert card.class_names[1] == "person"


def test_the_published_faster_rcnn_has_old_names_frozen_norms_and_the_old_format(tmp_path):
    model = seeded_faster_rcnn(classes=8)
    model.transform.min_size = (96,)
    for name, norm in list(model.named_modules()):
        if isinstance(norm, torch.nn.BatchNorm2d):
            model.set_submodule(name, frozen := FrozenBatchNorm2d(norm.num_features, eps=0))
            frozen.load_state_dict(norm.state_dict())
    stem = model.backbone.body.bn1
    stem.running_var[:8] *= 1e-8  # as ImageNet's weights have
    stem.weight[:8] *= 1e-4
    old = {
        re.sub(r"(_blocks\.\d|head\.conv)(\.0)+\.", r"\1.", name): tensor
        for name, tensor in model.state_dict().items()
    }
    detector, card = reopen(old, tmp_path, _use_new_zipfile_serialization=False)
    assert_same_detections(model, detector, card, (96, 128), conf=0.05, max_det=100)
    assert card.class_names[-1] == "class6"


def test_images_get_the_size_that_torchvision_gives_them(faster_rcnn, tmp_path):
    rule = reopen(faster_rcnn.state_dict(), tmp_path)[1].resize
    transform = detection.transform.GeneralizedRCNNTransform(800, 1333, [0], [1]).eval()
    for height, width in np.random.default_rng(0).integers(20, 3000, (300, 2)).tolist():
        resized = transform.resize(torch.empty(1, height, width, device="meta"))[0]
        assert place(height, width, rule).canvas == resized.shape[1:]


def test_the_names_are_torchvisions_files():
    for name, weights in {
        "ssd300-vgg16": detection.SSD300_VGG16_Weights.COCO_V1,
        "faster-rcnn-r50": detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1,
        "fcos-r50": detection.FCOS_ResNet50_FPN_Weights.COCO_V1,
    }.items():
        entry = CATALOG[name]
        assert weights.url == f"https://download.pytorch.org/models/{entry.address}"
        assert entry.address.endswith(f"-{entry.sha256}.pth")
        assert entry.ap == weights.meta["_metrics"]["COCO-val2017"]["box_map"]
        assert entry.gflops == pytest.approx(2 * weights.meta["_ops"], rel=0.005)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"fc.weight": torch.ones(2)}, "not those of torchvision's"),
        ({"backbone.scale_weight": torch.ones(512)}, "differs from torchvision's"),
        ({"roi_heads.box_head.fc6.weight": torch.ones(2)}, "differs from torchvision's"),
    ],
)
def test_other_weights_are_refused(weights, message, tmp_path):
    with pytest.raises(boxsight.ModelError, match=message):
        reopen(weights, tmp_path)
