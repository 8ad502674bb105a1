"""The settings of the classic families, from the command and from Python."""

from pathlib import Path
from typing import get_args

import pytest
import torch
import yaml
from test_contract import scene, total
from trained import TINY_FLAGS

import boxsight
from boxsight.choices import BoxLoss
from boxsight.training.job import prepare
from boxsight.training.options import Options
from boxsight.weights.saved import save_model


@pytest.fixture
def start(demo):
    """The model and the card that a run would begin with, and what it would tell its user."""
    dataset = boxsight.read_dataset(demo)

    def start(model, **settings):
        tiny = {"backbone": "test_resnet", "scratch": True} if isinstance(model, str) else {}
        notes = []
        job = prepare(dataset, None, Options(model, imgsz=96, **tiny | settings), notes.append)
        return job.detector, job.card, notes

    return start


def test_flags_reach_the_card_and_the_model_goes_through_every_command(cli, demo):
    flags = "--model yolo-grid --anchors 2 --stride 32 --width 8 --cell-loss squared"
    flags += " --box-loss log-cosh --dropout 0.1 --epochs 1"
    status, out, notes = cli("train", demo, *TINY_FLAGS, *flags.split())
    assert status == 0 and "Anchors, by k-means: " in out + "".join(notes)
    weights = "runs/train/exp/weights/best"
    arguments = boxsight.load(f"{weights}.onnx").card.arguments
    given = {"stride": 32, "width": 8, "cell_loss": "squared", "box_loss": "log-cosh"}
    assert arguments.items() >= {**given, "dropout": 0.1, "backbone": "test_resnet"}.items()
    assert len(arguments["anchors"][0]) == 2
    assert yaml.safe_load(Path("runs/train/exp/settings.yaml").read_text()).items() >= given.items()
    assert cli("val", demo, "--model", f"{weights}.onnx")[0] == 0
    assert cli("detect", "--model", f"{weights}.onnx", "--nosave")[0] == 0
    assert "box-loss    log-cosh" in cli("models", f"{weights}.onnx")[1]
    assert "GFLOPs" in cli("models", f"{weights}.safetensors")[1]
    for suffix, message in (".safetensors", "makes no proposals"), (".onnx", "run whole"):
        status, _, lines = cli("detect", "--model", weights + suffix, "--proposals")
        assert status != 0 and message in lines[-1]


@pytest.mark.parametrize(
    "model", ["sliding-window", "yolo-grid", "ssd", "faster-rcnn", "centernet"]
)
def test_each_box_loss_changes_the_box_terms_alone(start, model):
    detector, seen = start(model)[0], []
    for name in get_args(BoxLoss):
        detector.arguments["box_loss"] = name
        torch.manual_seed(0)
        seen.append({key: loss.item() for key, loss in detector.loss(*scene()).items()})
    # Huber's loss and smooth L1 are one at a delta of 1.
    assert len({losses["box"] for losses in seen}) == len(seen) - 1
    assert len({losses.get("class", losses.get("heat")) for losses in seen}) == 1


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("yolo-grid", {"cell_loss": "squared", "anchors": 1, "stride": 8}),
        ("faster-rcnn", {"roi": "pool", "anchors": 2}),
        ("faster-rcnn", {"roi": "align-max"}),
        ("sliding-window", {"backbone": "mobilenetv4_conv_small"}),
        ("cornernet", {"backbone": "hourglass", "radius": "exact"}),
    ],
)
def test_the_other_forms_learn(start, model, settings):
    detector, batch = start(model, width=16, **settings)[0].train(), scene()
    assert not detector.frozen or settings.get("backbone") != "hourglass"  # it starts at random
    optimiser, before = torch.optim.Adam(detector.parameters(), 0.003), total(detector, *batch)
    for _ in range(30):
        optimiser.zero_grad()
        total(detector, *batch).backward()
        optimiser.step()
    assert all(weight.grad is not None for weight in detector.parameters())
    assert total(detector, *batch) < 0.7 * before


@pytest.mark.parametrize("given", ["16x8,12.5x20", " 16X8; 12.5x20,", [(16, 8), (12.5, 20)]])
def test_anchors_that_are_given_double_from_map_to_map(start, given):
    anchors = start("ssd", anchors=given)[1].arguments["anchors"]
    assert anchors[:2] == [[[16, 8], [12.5, 20]], [[32, 16], [25, 40]]]


def test_a_trained_model_keeps_its_settings_and_takes_those_that_fit(start, tmp_path):
    detector, card, _ = start("faster-rcnn", anchors="20x20,10x30", box_loss="giou")
    save_model(path := tmp_path / "a.safetensors", detector.state_dict(), card)
    again, changed, _ = start(path, roi="pool")
    assert changed.arguments == card.arguments | {"roi": "pool"}
    assert card.bf16_safe and not changed.bf16_safe
    torch.testing.assert_close(again.state_dict(), detector.state_dict())
    assert start(path, anchors=2)[1].arguments["anchors"] != card.arguments["anchors"]
    with pytest.raises(boxsight.SettingsError, match="would not fit the new anchors"):
        start(path, anchors=3)


def test_saved_anchors_are_refitted_once_they_no_longer_suit(start, tmp_path):
    detector, card, notes = start("yolo-grid", anchors="1x1,2x2")
    assert notes == ["warning: the anchors suit only 0% of the objects"]
    save_model(path := tmp_path / "a.safetensors", detector.state_dict(), card)
    assert start(path, noautoanchor=True)[1].arguments["anchors"] == [[[1, 1], [2, 2]]]
    assert start(path)[1].arguments["anchors"][0][0][0] > 8


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("sight-n", {"box_loss": "mae"}, "box-loss is for sliding-window, .*, not sight"),
        ("ssd", {"roi": "pool"}, "roi is for faster-rcnn, not ssd"),
        ("ssd", {"box_loss": "l3"}, "must be one of mae, "),
        ("yolo-grid", {"stride": 12}, "must be one of 8, 16, 32"),
        ("ssd", {"anchors": 3, "noautoanchor": True}, "noautoanchor forbids"),
        ("ssd", {"width": 0}, "width must be"),
        *(
            ("ssd", {"anchors": wrong}, "anchors must be")
            for wrong in (
                0,
                33,
                2.5,
                "",
                "a",
                "16,16",
                "8x0",
                "8xnan",
                [],
                [[1, 2], [3]],
                "1x1," * 40,
            )
        ),
    ],
)
def test_wrong_settings(start, model, settings, message):
    with pytest.raises(boxsight.SettingsError, match=message):
        start(model, **settings)


def test_the_table_has_parameters_and_flops(cli):
    rows = {line.split()[0]: line.split()[1:] for line in cli("models")[1].splitlines() if line}
    assert rows["faster-rcnn-r50"][:3] == ["41.8", "M", "269"]
    assert {"sliding-window", "yolo-grid", "ssd", "faster-rcnn", "ssd300-vgg16"} < rows.keys()
