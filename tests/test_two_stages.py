"""What only a two-stage detector has: regions, in an export and on their own."""

import numpy as np
import onnxruntime
import pytest
import torch
from test_contract import card_of
from torch import nn

import boxsight
from boxsight import ops
from boxsight.detectors.base import Detector
from boxsight.detectors.faster_rcnn import FasterRcnn
from boxsight.graphs.onnx import write_onnx
from boxsight.inference.compiler import Compiler, has_bf16
from boxsight.inference.found import Found
from boxsight.inference.options import Options, make_rules
from boxsight.inference.runner import Runner
from boxsight.inference.selection import select
from boxsight.nn.rpn import Scored, proposal_loss
from boxsight.ops.candidates import Candidates
from boxsight.weights.saved import save_model


def tiny(**settings):
    torch.manual_seed(0)
    return FasterRcnn("test_resnet", 8, 2, [[12, 12]], **settings).eval()


class Cutter(Detector):
    """Gives, as scores, what each RoI operator finds in a small box near the right edge."""

    def __init__(self):
        super().__init__()
        self.arguments, self.before, self.after = {}, nn.Conv2d(3, 1, 1), nn.Linear(4, 1)

    def forward(self, images, k):
        features = self.before(images.permute(0, 3, 1, 2) / 255)
        corner = images[:, :1, 0, :1].float() * 16 + 1  # (B, 1, 1)
        regions = torch.cat([corner, corner * 0, corner + 4, corner * 0 + 4], 2)
        patches = [ops.roi_pool(features, regions, 2)]
        patches += [ops.roi_align(features, regions, 2, reduce=how) for how in ("mean", "max")]
        scores = self.after(torch.cat(patches, 1).flatten(2))[..., 0]
        return Candidates(regions, scores, scores.long() + k, scores[:, 0])


def test_each_operator_is_exported_and_bf16_does_not_move_its_region(tmp_path):
    torch.manual_seed(0)
    cutter, images = Cutter(), torch.randint(0, 256, (2, 8, 4096, 3), dtype=torch.uint8)
    images[:, 0, 0] = 201  # at 3,217 px, bf16 has steps of 16
    wanted = cutter(images, 1).scores.detach()
    write_onnx(cutter, card_of("test", cutter), path := tmp_path / "a.onnx")
    found = onnxruntime.InferenceSession(path).run(
        None, {"images": images.numpy(), "k": np.array(1)}
    )
    np.testing.assert_allclose(found[1], wanted, atol=1e-3)
    for precision in ["fp32", "bf16"][: 1 + has_bf16()]:
        runner = Runner(Compiler(path, precision), 1, 1)
        scores = [runner.run(image, 1, specialise=False).scores for image in images.numpy()]
        safe = slice(precision == "bf16", None)  # pooling is not
        np.testing.assert_allclose(np.array(scores)[:, safe], wanted[:, safe], atol=5e-3)
    assert tiny().bf16_safe and not tiny(roi="pool").bf16_safe


@pytest.mark.slow
def test_proposals_load_as_a_model_of_one_class(tmp_path):
    detector = tiny(classes=3)
    nn.init.normal_(detector.rpn.objectness.weight)
    path = tmp_path / "a.safetensors"
    save_model(path, detector.state_dict(), card_of("faster-rcnn", detector))
    image = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    found = boxsight.load(path, "fp32", proposals=True)(image, conf=0, max_det=20)
    boxes, scores = boxsight.load_torch(path)[0].propose(torch.from_numpy(image)[None], 20)
    assert set(found.names) == {"object"}
    np.testing.assert_allclose(found.scores, scores[0], atol=1e-5)
    np.testing.assert_allclose(found.boxes, boxes[0], atol=1e-2)


@pytest.mark.parametrize(("logit", "least", "most"), [(0, 1300, 1400), (-1, 290, 300)])
def test_a_crowd_gets_more_regions(logit, least, most):
    detector = tiny(classes=2)  # every region scores 0.5, or else 0.27
    detector.class_head.bias.data = torch.tensor([0.0, logit, -9])
    detector.class_head.weight.data *= 0

    @torch.no_grad()
    def find(k):
        return Found(*(part[0].numpy() for part in detector(torch.zeros(1, 256, 256, 3), k)[:4]))

    rules = make_rules(Options(max_det=5000, iou=0.9), card_of("faster-rcnn", detector))
    assert least <= len(select(find, 600, rules)[1]) <= most


def test_the_rpn_learns_from_anchors_over_07_and_under_03_and_from_no_others():
    anchors = torch.tensor([[0, 0, 100.0, height] for height in (100, 71, 69, 31, 29)])
    logits = torch.zeros(1, 5, requires_grad=True)
    targets = ops.Targets.of([boxsight.Objects([[0, 0, 100, 100]], [0])])
    losses = proposal_loss(Scored([logits], [torch.zeros(1, 5, 4)], [anchors]), targets, "mae")
    losses["rpn_object"].backward()
    assert logits.grad.sign().tolist() == [[-1, -1, 0, 0, 1]]
