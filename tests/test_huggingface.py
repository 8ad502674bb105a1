import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from test_contract import SMALL_DETR
from trained import GPUS

import boxsight
from boxsight import ModelError
from boxsight.detectors.detr import Detr
from boxsight.geometry import pairwise_iou
from boxsight.media.sources import SAMPLES
from boxsight.training.job import prepare
from boxsight.training.learner import Learner
from boxsight.training.lesson import Lesson
from boxsight.training.loader import Loader
from boxsight.training.options import Options, Resources
from boxsight.weights.huggingface import import_huggingface
from boxsight.weights.saved import save_model

COFFEE = SAMPLES / "coffee.jpg"
SMALL = {"num_labels": 5, "decoder_layers": 2, "num_queries": 40}


@torch.no_grad()
def transformers_result(name, image, threshold):
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    network = transformers.AutoModelForObjectDetection.from_pretrained(name).eval()
    outputs = network(**processor(images=image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold, [image.size[::-1]])
    return {key: value[found["scores"].argsort(descending=True)] for key, value in found.items()}


def save_seeded(folder, config, side=256):
    torch.manual_seed(0)
    network = transformers.AutoModelForObjectDetection.from_config(config)
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.ndim > 1 and not parameter.any():  # else the image would not move a box
                parameter.normal_(std=0.02)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        network.train()(torch.rand(2, 3, side, side))  # so that the signal does not die out
    network.save_pretrained(folder)
    transformers.RTDetrImageProcessor(size={"height": side, "width": side}).save_pretrained(folder)
    return folder


def test_the_default_model_matches_transformers(cli, tmp_path):
    try:
        model = boxsight.load(precision="fp32")
    except ModelError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    expected = transformers_result("facebook/detr-resnet-50", Image.open(COFFEE), 0.7)
    found = model(COFFEE)
    assert {"cup", "spoon"} <= set(found.names)
    assert found.labels.tolist() == expected["labels"].tolist()
    np.testing.assert_allclose(found.scores, expected["scores"], atol=0.02)
    np.testing.assert_allclose(found.boxes, expected["boxes"].clip(0), atol=2)

    status, out, _ = cli("detect")
    assert status == 0
    assert "3 images" in out
    assert "person" in out
    assert len(list(tmp_path.glob("runs/detect/exp/*.jpg"))) == 3


@pytest.mark.slow
def test_a_seeded_dfine_matches_transformers(tmp_path):
    backbone = transformers.HGNetV2Config(
        stage_num_blocks=[1] * 4, stage_numb_of_layers=[1] * 4, out_indices=[2, 3, 4]
    )
    folder = save_seeded(tmp_path, transformers.DFineConfig(backbone_config=backbone, **SMALL))
    image = Image.open(COFFEE).resize((256, 256))
    expected = transformers_result(folder, image, 0.0)
    model = boxsight.load(folder)
    found = model(image, conf=0)[:40]
    assert model.precision == "fp32"
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-3)
    overlaps = pairwise_iou(expected["boxes"].clip(0, 256).numpy(), found.boxes)
    same_class = expected["labels"].numpy()[:, None] == found.labels
    assert (overlaps * same_class).max(1)[:30].min() > 0.99
    assert len(model(COFFEE, conf=0, imgsz=(320, 448))) == 40 * 5


@pytest.mark.parametrize("kind", ["RTDetrConfig", "RTDetrV2Config"])
@torch.no_grad()
def test_rt_detr_before_export(tmp_path, kind):
    backbone = transformers.RTDetrResNetConfig(depths=[1] * 4, out_indices=[2, 3, 4])
    folder = save_seeded(tmp_path, getattr(transformers, kind)(backbone_config=backbone, **SMALL))
    image = Image.open(COFFEE).resize((256, 256))
    expected = transformers_result(folder, image, 0.0)
    detector, card = import_huggingface(folder)
    candidates = detector(torch.tensor(np.asarray(image))[None], 40)
    assert card.resize.size == (256, 256)
    torch.testing.assert_close(candidates.scores[0], expected["scores"], atol=1e-4, rtol=0)
    assert torch.cdist(expected["boxes"][:30], candidates.boxes[0], p=1).amin(1).max() < 0.1


def small_config(kind):
    sizes = {
        "encoder_hidden_dim": 32,
        "d_model": 32,
        "decoder_in_channels": [32] * 3,
        "num_denoising": 10,
    }
    sizes |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_in_channels": [16] * 3}
    backbone = transformers.RTDetrResNetConfig(
        depths=[1] * 4, hidden_sizes=[16] * 4, embedding_size=16, out_indices=[2, 3, 4]
    )
    names = {"id2label": dict(enumerate(["a", "triangle", "c", "d", "e"]))}
    return getattr(transformers, kind)(backbone_config=backbone, **SMALL | sizes | names)


@pytest.mark.parametrize("device", ["cpu", *GPUS])
@pytest.mark.parametrize("kind", ["DFineConfig", "RTDetrConfig", "RTDetrV2Config"])
def test_they_learn_new_classes_and_are_saved_whole(tmp_path, demo, kind, device):
    folder = save_seeded(tmp_path, small_config(kind), side=96)
    job = prepare(boxsight.read_dataset(demo), None, Options(folder, imgsz=96), print, device)
    learner = Learner(job)
    batch = Loader(job, Resources()).batches.make(0, job.plan.recipe)
    losses = [sum(learner.step(Lesson.of(batch), 0, rate=6).values()) for _ in range(12)]
    assert np.median(losses[6:]) < losses[0]  # it jumps whenever other queries are selected
    empty = batch._replace(objects=[batch.objects[0][:0]] * len(batch.images))
    assert learner.step(Lesson.of(empty), 0, 0)

    save_model(tmp_path / "a.safetensors", job.detector.state_dict(), job.card)
    loaded, card = boxsight.load_torch(tmp_path / "a.safetensors")
    assert len(card.class_names) == 3 and str(tmp_path) not in card.to_json()
    images = torch.from_numpy(batch.images)
    wanted = job.detector.cpu().eval()(images, 20).scores
    torch.testing.assert_close(loaded(images, 20).scores, wanted, atol=1e-4, rtol=0)
    if device != "cpu":
        model = boxsight.load(tmp_path / "a.safetensors", device=device)
        assert model(batch.images[0], conf=0).scores[0] == pytest.approx(wanted[0, 0], abs=0.05)


def test_a_saved_config_cannot_name_anything_to_fetch():
    named = {"backbone": "someone/model", "attn_implementation": "someone/kernel", "auto_map": {}}
    config = Detr(SMALL_DETR | named, [0] * 3, [1] * 3, True, classes=1).arguments["config"]
    assert not config.keys() & named.keys()
    nested = {"backbone_config": {"model_type": "llava", "vision_config": {"model_type": "dpt"}}}
    with pytest.raises(ModelError, match="cannot be trained"):
        Detr(SMALL_DETR | nested, [0] * 3, [1] * 3, True, classes=1)
    remote = {
        "backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:someone/model"}
    }
    with pytest.raises(ModelError, match="no backbone named"):
        Detr(SMALL_DETR | remote, [0] * 3, [1] * 3, True, classes=1)


def test_folders_that_cannot_be_used(tmp_path):
    from safetensors.torch import save_file

    with pytest.raises(ModelError, match=r"needs config\.json"):
        boxsight.load(tmp_path)
    marker = tmp_path / "ran"
    (tmp_path / "custom.py").write_text(f"open({str(marker)!r}, 'w')")
    save_file({"other": torch.ones(1)}, tmp_path / "model.safetensors")
    nested = {"backbone_config": {"model_type": "llava", "vision_config": {"model_type": "dpt"}}}
    with pytest.raises(ModelError, match="cannot be trained"):
        Detr(SMALL_DETR | nested, [0] * 3, [1] * 3, True, classes=1)
    remote = {"AutoConfig": "custom.Config", "AutoModelForObjectDetection": "custom.Model"}
    for model_type, message in [("custom", "supported: detr"), ("rt_detr", "no weights for")]:
        config = {"model_type": model_type, "auto_map": remote}
        (tmp_path / "config.json").write_text(json.dumps(config))
        with pytest.raises(ModelError, match=message):
            boxsight.load(tmp_path)
    assert not marker.exists()
