"""The torch runner and a GPU's training. With no GPU, that code runs on the processor."""

import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import BLUE, RED, cells, save
from test_contract import BOXES, NOTHING, detector, family, scene, total  # noqa: F401
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from trained import GPUS, weights_of

import boxsight
from boxsight import ModelError, Objects, SettingsError, TrainingError
from boxsight.devices import choice
from boxsight.devices.passes import Passes
from boxsight.hub.locate import locate
from boxsight.ops import syncs
from boxsight.ops.targets import Targets
from boxsight.training.lesson import Lesson

DEVICES = ["torch-cpu", *GPUS]


def scenes(count):
    """Two common shapes and a rare one, interleaved."""
    widths = [96, 80] * (count // 2) + [64]
    return [cells((n % 8, 2, RED), (1, 5, BLUE), width=width) for n, width in enumerate(widths)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_device_finds_what_openvino_does(colour_weights, tmp_path, device, precision):
    paths = [save(tmp_path / f"{n:02}.png", pixels) for n, pixels in enumerate(scenes(60))]
    model, usual = (boxsight.load(colour_weights, precision, device=d) for d in (device, "cpu"))
    size = {"imgsz": [64, 96]}
    for found, wanted in zip(model.stream(paths, **size), usual.stream(paths, **size), strict=True):
        assert (found.source, found.counts()) == (wanted.source, {"red": 1, "blue": 1})
        np.testing.assert_allclose(found.boxes, wanted.boxes, atol=0.01)
        np.testing.assert_allclose(found.scores, wanted.scores, atol=0.02)
    crowd = np.full((416, 416, 3), (255, 0, 0), np.uint8)
    assert len(model(crowd, imgsz=416, max_det=9999)) == 52 * 52
    assert device in repr(model)


def test_waiting_images_share_a_batch_and_lack_of_memory_halves_it(colour_weights, monkeypatch):
    sizes, run, room = [], Passes.run, 2

    def counted(self, canvases, shape, common):
        if shape.batch > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        sizes.append(len(canvases))
        threading.Event().wait(0.01)
        return run(self, canvases, shape, common)

    monkeypatch.setattr(Passes, "run", counted)
    model = boxsight.load(colour_weights, device="torch-cpu")
    images = [cells((n % 12, 2, RED)) for n in range(60)]
    found = [one.boxes[0, 0] for one in model.stream(images, imgsz=96)]
    assert found == [8 * (n % 12) for n in range(60)] and max(sizes) == 2
    room = 0
    with pytest.raises(ModelError, match="out of memory for one image of 96x64; try"):
        model(images[0], imgsz=96)


@pytest.mark.parametrize(
    ("device", "message"),
    [("0,1", "torchrun --nproc-per-node 2"), ("tpu", "device must be"), (99, "there is no GPU 99")],
)
def test_a_device_that_cannot_be_had_is_named(colour_weights, device, message):
    with pytest.raises(SettingsError, match=message):
        boxsight.load(colour_weights, device=device)


def test_a_gpu_is_chosen_by_itself_and_each_process_gets_its_own(colour_weights, monkeypatch):
    monkeypatch.setattr(choice, "_has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(choice, "_works", lambda _: False)
    assert choice.choose_device("auto") == "cpu"
    with pytest.raises(SettingsError, match="cuda:0 cannot be used"):
        choice.choose_device("cuda")
    monkeypatch.setattr(choice, "_works", lambda _: True)
    chosen = [choice.choose_device(name) for name in ("auto", "", "CUDA", 1, "cuda:1", "cpu")]
    assert chosen == ["cuda:0"] * 3 + ["cuda:1"] * 2 + ["cpu"]
    graph = locate(colour_weights).graph()
    assert boxsight.load(graph).device == "cpu"
    with pytest.raises(ModelError, match=r"give the \.safetensors"):
        boxsight.load(graph, device=0)
    for name, value in {"RANK": 3, "WORLD_SIZE": 4, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    assert choice.choose_device("auto") == "cuda:1"


class OneDevice(TorchDispatchMode):
    """Fails on what would make a GPU wait. A meta tensor has no values, so it cannot be read."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        tensors = [one for one in tree_leaves((arguments, keywords)) if torch.is_tensor(one)]
        assert not any(one.is_cpu and one.ndim for one in tensors), f"{operator} reads the host"
        return operator(*arguments, **keywords or {})


def test_neither_the_loss_nor_the_forward_pass_waits_for_the_host(detector, monkeypatch):  # noqa: F811
    if not detector.runs_without_host:
        pytest.skip("its matching or its NMS has to")
    detector, lesson = detector.to("meta"), Lesson(*scene()).to(torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it knows no meta
    for warm in False, True:  # constants are sent on first use
        with OneDevice() if warm else torch.enable_grad(), monkeypatch.context() as patched:
            if warm:
                for owner, name in (torch, "tensor"), (torch.Tensor, "new_tensor"):
                    patched.setattr(owner, name, None)
            sum(detector.train().loss(*lesson).values()).backward()
            assert detector.eval()(lesson.images, 50).boxes.is_meta


@pytest.mark.parametrize("seed", range(2))
def test_a_gpus_masks_give_the_processors_loss_and_gradients(detector, seed, monkeypatch):  # noqa: F811
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 50, (12, 2))
    boxes = np.c_[
        corners, corners + random.uniform(1, 14, (12, 2)) * random.integers(1, 3, (12, 1))
    ]
    crowded = Objects([*boxes, *BOXES, BOXES[0]], np.arange(15) % 3, crowd=np.arange(15) == 13)
    lesson = scene()[0], Targets.of([crowded, Objects(BOXES, [0, 1]) if seed else NOTHING])

    def learnt():
        torch.manual_seed(0)
        losses = detector.loss(*lesson)
        weights = list(detector.parameters())
        return losses, torch.autograd.grad(sum(losses.values()), weights, materialize_grads=True)

    wanted = learnt()
    monkeypatch.setattr(syncs, "on_host", lambda _: False)
    torch.testing.assert_close(learnt(), wanted, rtol=1e-3, atol=1e-4)


def test_a_gpus_loader_and_scoring_give_the_processors_run(train):
    usual = train(precision="fp32")
    for flags in {"workers": 2}, {"workers": 1, "cache_gb": 0.0002, "cache": "disk"}:
        run = train(precision="fp32", device="torch-cpu", **flags)
        torch.testing.assert_close(weights_of(run.folder), weights_of(usual.folder), rtol=0, atol=0)
        assert run.ap == pytest.approx(usual.ap, abs=0.01)


def test_lack_of_memory_in_training_says_what_to_do(train, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    monkeypatch.setattr(Lesson, "to", full)
    with pytest.raises(TrainingError, match="batches of 8 at 96 px; try --batch-size 4"):
        train()


@pytest.mark.parametrize("device", DEVICES)
def test_a_run_in_fp16_resumes_on_the_processor(train, colour_weights, device):
    run = train(model=colour_weights, backbone=None, scratch=False, device=device, precision="fp16")
    assert boxsight.train(resume=Path(run.folder), device="cpu", quiet=True).folder == run.folder
