"""What only a real GPU can show."""

import copy

import numpy as np
import pytest
import torch
from test_contract import NOTHING, detector, family, scene  # noqa: F401
from test_keypoints import faces  # noqa: F401
from torch import distributed
from torchvision_models import detect, seeded_faster_rcnn, seeded_fcos, seeded_ssd
from trained import GPUS, TINY

import boxsight
from boxsight import Objects, TrainingError
from boxsight.geometry import pairwise_iou
from boxsight.hub.blueprints import BLUEPRINTS
from boxsight.ops.targets import Targets
from boxsight.training.display import Display
from boxsight.training.learner import _losses_on
from boxsight.training.lesson import Lesson

on_each = pytest.mark.parametrize("device", GPUS)
on_cuda = pytest.mark.parametrize("device", GPUS[:1])


@on_each
@pytest.mark.parametrize("model", sorted(BLUEPRINTS.keys() - {"sight-s", "sight-m"}))
def test_every_family_trains_and_detects(train, demo, device, model):
    backbone = {"backbone": None if model == "sliding-window" else TINY["backbone"]}
    run = train(model=model, device=device, epochs=60, imgsz=192, workers=2, **backbone)
    on_device, exported = boxsight.load(run.weights, device=device), boxsight.load(run.onnx)
    assert run.ap50 > 0.2
    for loaded in on_device, exported:
        assert boxsight.evaluate(loaded, demo).ap == pytest.approx(run.ap, abs=0.03)


@on_each
def test_keypoints_are_learnt_across_a_stop(train, faces, device, monkeypatch):  # noqa: F811
    def stop(_, title, *__):
        if title == "Epoch 10":
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Display, "step", stop)
        train(faces, device=device, epochs=40, workers=2)
    run = boxsight.train(resume=True, device=device, workers=2, quiet=True)
    assert run.evaluation.keypoint_ap50 > 0.9


@on_each
@pytest.mark.parametrize(
    ("seeded", "side"), [(seeded_ssd, 300), (seeded_faster_rcnn, 800), (seeded_fcos, 800)]
)
def test_torchvisions_models_find_what_it_does(tmp_path, device, seeded, side):
    torch.save((theirs := seeded()).state_dict(), tmp_path / "model.pth")
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    boxes, _, labels = (part[:20] for part in detect(theirs, pixels))
    ours = boxsight.load(tmp_path / "model.pth", device=device)
    *_, found = ours.stream([pixels] * 40, conf=0.01)
    alike = (pairwise_iou(boxes, found.boxes) > 0.8) & (labels[:, None] == found.labels)
    assert alike.any(1).mean() >= 0.8


@on_cuda
@pytest.mark.parametrize("shared", [False, True], ids=["alone", "nccl"])
def test_steps_give_the_processors_losses_and_gradients(family, detector, device, shared, request):  # noqa: F811
    if family == "faster-rcnn":
        pytest.skip("it samples with each device's own random numbers")
    if shared:
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
        request.addfinalizer(distributed.destroy_process_group)
    detector.train(family != "detr")  # which has a dropout of its own
    twin, random = copy.deepcopy(detector).to(device), np.random.default_rng(0)
    on_device = _losses_on(torch.device(device), twin, shared)
    for count in 3, 40, 0:
        corners = random.uniform(0, 40, (count, 2))
        boxes = np.c_[corners, corners + random.uniform(6, 24, (count, 2))]
        lesson = Lesson(scene()[0], Targets.of([Objects(boxes, np.arange(count) % 3), NOTHING]))
        learnt = []
        for model, losses, place in (twin, on_device, device), (detector, detector.loss, "cpu"):
            model.zero_grad()
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                values = losses(*lesson.to(torch.device(place)))
                (3 * sum(values.values())).backward()
            gradients = torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])
            learnt.append(([values, list(model.buffers())], gradients))
        (values, gradients), (wanted, wanted_gradients) = learnt
        torch.testing.assert_close(values, wanted, rtol=0.002, atol=0.002, check_device=False)
        assert (gradients - wanted_gradients).norm() < 0.02 * wanted_gradients.norm()


@on_cuda
def test_a_full_gpu_says_what_to_do_and_can_then_be_used(train, device, request):
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 500e6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    request.addfinalizer(lambda: torch.cuda.set_per_process_memory_fraction(1.0))
    with pytest.raises(TrainingError, match="out of memory, with batches of 32 at 1600 px; try"):
        train(device=device, imgsz=1600, batch_size=32, workers=0)
    assert train(device=device, workers=0).weights.exists()
