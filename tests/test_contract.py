"""What every trainable family must do."""

import copy
import re

import numpy as np
import onnxruntime
import pytest
import torch
from checkpoints import save_checkpoint, seeded_network
from deployed import final_objects, in_both_runtimes

import boxsight
from boxsight.card import Card, NmsRule, ResizeRule
from boxsight.detectors.base import Task
from boxsight.detectors.cost import measure
from boxsight.detectors.families import FAMILIES
from boxsight.geometry import iou
from boxsight.graphs.template import Template
from boxsight.hub.blueprints import BLUEPRINTS
from boxsight.inference.compiler import Compiler
from boxsight.inference.runner import Runner
from boxsight.objects import Objects
from boxsight.ops.targets import Targets
from boxsight.weights.saved import load_model, save_model

BOXES = [[8, 16, 40, 56], [60, 10, 80, 28]]
NOTHING = Objects([], [])
SMALL_DETR = {
    "model_type": "detr",
    "backbone_config": {
        "model_type": "timm_backbone",
        "backbone": "test_resnet",
        "out_indices": [4],
    },
    **{"d_model": 32, "num_queries": 14, "encoder_layers": 1, "decoder_layers": 2},
    **{f"{part}_ffn_dim": 32 for part in ("encoder", "decoder")},
    **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
}


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def detector(family, tmp_path):
    torch.manual_seed(0)
    small = {
        "sight": lambda: FAMILIES["sight"]("test_resnet", width=16, depth=1, classes=3),
        "sliding-window": lambda: FAMILIES[family](width=24, levels=[1, 3], classes=3),
        "yolo-grid": lambda: FAMILIES[family]("test_resnet", 16, 16, anchors=2, classes=3),
        "ssd": lambda: FAMILIES[family]([[16, 16], [16, 24]], "test_resnet", 16, classes=3),
        "faster-rcnn": lambda: FAMILIES[family]("test_resnet", 16, 3, [[24, 24]], classes=3),
        "cornernet": lambda: FAMILIES[family]("test_resnet", 16, classes=3),
        "centernet": lambda: FAMILIES[family]("test_resnet", 16, classes=3),
        "fcos": lambda: FAMILIES[family]("test_resnet", 16, depth=1, classes=3),
        "detr": lambda: FAMILIES[family](SMALL_DETR, [120] * 3, [60] * 3, True, classes=3),
        "yolov5": lambda: boxsight.load_torch(save_checkpoint(tmp_path / "a.pt", seeded_network()))[
            0
        ],
    }
    return small[family]().train()


def quick_for(*names):
    """The other families' cases are marked slow."""
    cases = [pytest.param(one, marks=[pytest.mark.slow] * (one not in names)) for one in FAMILIES]
    return pytest.mark.parametrize("family", cases)


def card_of(family, detector):
    rules = ResizeRule("pad", (96, 96), 32), NmsRule(0.5, True)
    return Card(family, detector.arguments, ("a", "b", "c"), *rules, 0.25, "none")


def scene():
    images = torch.randint(0, 60, (2, 64, 96, 3), dtype=torch.uint8)
    for label, (x1, y1, x2, y2) in enumerate(BOXES):
        images[0, y1:y2, x1:x2, label] = 255
    return images, Targets.of([Objects(BOXES, [0, 1]), NOTHING])


def total(detector, images, targets):
    torch.manual_seed(0)
    return sum(detector.loss(images, targets).values())


@pytest.mark.parametrize("objects", [NOTHING, Objects([[9, 9, 9, 30]], [0])], ids=["none", "flat"])
@pytest.mark.parametrize("bf16", [False, True])
def test_no_objects_give_a_finite_loss_and_finite_gradients(detector, objects, bf16):
    with torch.autocast("cpu", enabled=bf16):
        loss = total(detector, scene()[0], Targets.of([objects, NOTHING]))
    loss.backward()
    assert 0 < loss.item() < np.inf
    assert all(weight.grad.isfinite().all() for weight in detector.parameters())


def test_every_parameter_gets_a_gradient(detector):
    for module in detector.modules():  # a residual branch that starts at 0 passes none back
        if hasattr(module, "running_var"):
            torch.nn.init.ones_(module.weight)
    images = torch.randint(0, 256, (2, 192, 192, 3), dtype=torch.uint8)
    sizes = [Objects([[0, 0, side, side]], [0]) for side in (12, 24, 48, 100, 192)]
    sum(total(detector, images, Targets.of([one, NOTHING])) for one in sizes).backward()
    idle = [name for name, weight in detector.named_parameters() if not weight.grad.any()]
    # DETR's queries enter its decoder as zeros, so their first attention has nothing to weigh.
    assert [
        name for name in idle if not re.search(r"decoder.layers.0.self_attn|k_proj.bias", name)
    ] == []


@quick_for("detr", "centernet", "cornernet", "yolov5", "ssd", "yolo-grid", "sliding-window")
def test_one_batch_can_be_fitted(family, detector):
    images, targets = scene()
    optimiser = torch.optim.Adam(detector.parameters())
    rate = 0.04 if family == "yolov5" else 2 * detector.recipe["lr0"]  # its recipe is for tuning
    for step in range(300):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / 300)
        optimiser.zero_grad()
        total(detector, images, targets).backward()
        optimiser.step()
    boxes, scores, labels = (part.detach() for part in detector(images, 100)[:3])
    for label, box in enumerate(BOXES):
        best = (labels[0] == label).nonzero()[0, 0]
        assert iou(boxes[0, best].numpy(), box) > 0.75
        assert scores[0, best] > 2 * scores[1].max()


def test_a_crowd_region_is_neither_object_nor_background(family, detector):
    images, whole = scene()[0], [[0, 0, 128, 128]]
    crowd = Objects(whole, [0], crowd=[True])
    # Nothing is learnt of it: it has no loss or, where the loss is not ours, it is not seen.
    alone = [total(detector, pixels, Targets.of([crowd, crowd])) for pixels in (images, ~images)]
    assert alone[0] == alone[1] and (alone[0] == 0 or family == "detr")
    with_an_object = Objects([*whole, BOXES[0]], [0, 1], crowd=[True, False])
    losses = detector.loss(images, Targets.of([with_an_object, crowd]))
    assert min(loss for name, loss in losses.items() if name != "push") > 0  # that needs two


def test_dropout_acts_in_training_alone(detector):
    images, targets = scene()
    before = detector.eval()(images, 10).scores
    detector.set_dropout(0.5)
    assert torch.equal(detector(images, 10).scores, before)
    dropping = total(detector.train(), images, targets)
    assert detector.arguments["dropout"] == 0.5
    detector.set_dropout(1e-9)  # which draws as many random numbers, for those that sample
    assert total(detector, images, targets) != dropping


def test_new_classes_keep_the_old_ones_boxes_and_scores(detector):
    def of_class(label):
        boxes, scores, labels = detector.eval()(images, 10_000)[:3]
        return boxes[0, labels[0] == label][:5], scores[0, labels[0] == label][:5]

    images = scene()[0]
    before = of_class(2)
    detector.adapt(Task([-1, 2, 0, 1], None))
    torch.testing.assert_close(of_class(1), before, rtol=0.003, atol=0)  # a softmax is shared
    assert detector(images, 10_000).labels.unique().tolist() == [0, 1, 2, 3]
    detector.adapt(Task([1], None))
    assert detector.classes == 1 and not detector(images, 10_000).labels.any()


def test_it_is_saved_and_loaded_whole(family, detector, tmp_path):
    images = scene()[0]
    detector.adapt(Task([1, 0, -1], torch.tensor([[2.0, 90.0]] * 20)))
    card = card_of(family, detector)
    save_model(tmp_path / "a.safetensors", detector.state_dict(), card)
    loaded, loaded_card = load_model(tmp_path / "a.safetensors")
    assert loaded_card.to_json() == card.to_json()
    torch.testing.assert_close(loaded(images, 50), detector.eval()(images, 50), rtol=0, atol=0)


@quick_for("detr", "centernet", "cornernet")
def test_an_export_takes_new_weights_and_new_shapes(family, detector, tmp_path):
    template = Template(copy.deepcopy(detector))
    for tensor in detector.state_dict().values():
        if tensor.is_floating_point():
            tensor.mul_(1 + 0.2 * torch.rand_like(tensor)).add_(0.01 * torch.rand_like(tensor))
    images = torch.randint(0, 256, (3, 96, 160, 3), dtype=torch.uint8)
    for _ in range(30):  # so that the batch norms suit the new weights
        detector(images, 40)
    template.write(detector.state_dict(), card_of(family, detector), tmp_path / "a.onnx")
    assert_exported(detector, tmp_path / "a.onnx", images)
    assert_same_objects(detector, tmp_path / "a.onnx", images)


def assert_same_objects(detector, path, images):
    """With NMS in the file, both runtimes give what torchvision's NMS keeps of torch's boxes."""
    formats = ["onnx", "openvino"]
    done = boxsight.export(path, path.with_stem("b"), include=formats, nms=True, conf=0, max_det=9)
    with torch.no_grad():
        wanted = zip(*detector(images, 3000)[:3], strict=True)
    wanted = [final_objects(*one, conf=0, iou=0.5, most=9) for one in wanted]
    for outputs in in_both_runtimes(*done.paths, images.numpy()):
        assert outputs["count"].tolist() == [len(boxes) for boxes, _, _ in wanted]
        boxes, scores, labels = (np.concatenate(part) for part in zip(*wanted, strict=True))
        real = outputs["labels"] >= 0
        np.testing.assert_allclose(outputs["scores"][real], scores, rtol=2e-3)
        gaps = np.abs(outputs["boxes"][real][:, None] - boxes).max(2)  # near ties may change places
        assert ((gaps < 0.01) & (outputs["labels"][real][:, None] == labels)).any(1).mean() > 0.9


def assert_exported(detector, path, images):
    """ONNX Runtime and OpenVINO both give what torch does."""
    wanted = [part.detach().numpy() for part in detector.eval()(images, 40)[:4]]
    session = onnxruntime.InferenceSession(path)
    runner = Runner(Compiler(path, "fp32"), lanes=1, threads=1)
    singly = [runner.run(image, 40, specialise=n == 0) for n, image in enumerate(images.numpy())]
    for boxes, scores, labels, _ in (
        session.run(None, {"images": images.numpy(), "k": np.array(40)}),
        map(np.stack, zip(*(one[:4] for one in singly), strict=True)),
    ):
        np.testing.assert_allclose(scores, wanted[1], rtol=1e-3)
        gaps = np.abs(boxes[:, :, None] - wanted[0][:, None]).max(3)  # near ties may change places
        assert ((gaps < 0.01) & (labels[:, :, None] == wanted[2][:, None])).any(2).mean() > 0.95


@pytest.mark.parametrize("name", BLUEPRINTS)
def test_each_named_model_is_as_large_as_the_table_says(name):
    blueprint = BLUEPRINTS[name]
    detector = FAMILIES[blueprint.family](**blueprint.arguments)
    listed = blueprint.million_parameters, blueprint.gflops
    assert measure(detector, 640, 640) == pytest.approx(listed, rel=0.03)
    stages = [sum(w.numel() for w in stage.parameters()) for stage in detector.trunk()]
    assert len(stages) >= 3 and min(stages) > 0
    assert sum(stages) == sum(weight.numel() for weight in detector.backbone.parameters())
