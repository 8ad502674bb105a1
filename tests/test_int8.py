from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from checkpoints import Conv, colour_network, save_checkpoint, seeded_network
from deployed import in_both_runtimes
from test_export import SCENE, write_cells
from torch import nn

import boxsight
from boxsight import ExportError
from boxsight.exporting import call
from boxsight.exporting.comparison import Comparison
from boxsight.exporting.images import choose_images

COLOURS = "red", "green", "blue"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """The colour model, with a layer between its two whose range has to be calibrated."""
    between = Conv(3, 3)
    between.bn, between.act = nn.Identity(), nn.ReLU()
    with torch.no_grad():
        between.conv.weight.copy_(torch.eye(3)[..., None, None] + 0.001)
    network = colour_network(between)
    return save_checkpoint(tmp_path_factory.mktemp("int8") / "deeper.pt", network)


@pytest.mark.parametrize(
    "flags",
    [
        ["--nms"],
        *(pytest.param([f], marks=pytest.mark.slow) for f in ("--output0", "--include=openvino")),
    ],
)
def test_int8_is_calibrated_scored_and_kept(cli, weights, flags, monkeypatch):
    monkeypatch.setattr(Comparison, "faster", False)
    size = ["--img", 64, 96]
    status, out, _ = cli("export", weights, "--int8", "--data", write_cells("cells"), *size, *flags)
    assert status == 0 and "100.00 before, 100.00 now" in out
    assert "int8 is no faster on this processor" in out
    path = max(Path("runs/export/exp").iterdir())
    model = boxsight.load(path)
    assert model.precision == "int8" and model(SCENE).counts() == {"red": 2, "blue": 1}
    if path.suffix == ".onnx":
        assert "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.slow
def test_a_network_with_shortcuts_and_signed_activations_stays_right(tmp_path, monkeypatch):
    monkeypatch.setattr(call, "require_a_score", lambda *_: None)
    seeded = save_checkpoint(tmp_path / "seeded.pt", seeded_network(names=COLOURS))
    done = boxsight.export(seeded, "a.onnx", int8=True, imgsz=96, data=write_cells("cells"))
    first, second = in_both_runtimes(done.path, done.path, SCENE[None])
    np.testing.assert_allclose(first["scores"], second["scores"], atol=0.02)
    kinds = [
        tensor.data_type for tensor in onnx.load(done.path).graph.initializer if not tensor.dims
    ]
    assert onnx.TensorProto.UINT8 in kinds and onnx.TensorProto.INT8 not in kinds


def test_a_ruined_calibration_is_refused(weights):
    with pytest.raises(ExportError, match=r"from 100.00 to 0.00.*calibration images may be unlike"):
        boxsight.export(weights, int8=True, imgsz=96, data=write_cells("cells", blank=["train"]))
    assert not Path("runs").exists()


def test_a_dataset_that_cannot_show_the_loss_is_refused(weights):
    with pytest.raises(ExportError, match=r"scores only 0\.0 AP"):
        boxsight.export(weights, int8=True, imgsz=96, data=write_cells("cells", blank=["val"]))


def test_no_image_is_both_calibrated_on_and_scored():
    scored, calibration = choose_images(boxsight.read_dataset(write_cells("two")), 4)
    assert len(scored) == 6 and [Path(path).parent.name for path in calibration] == ["train"] * 4
    settings = Path(write_cells("same"), "data.yaml")
    settings.write_text(settings.read_text().replace("images/train", "images/val"))
    for data in "same", write_cells("one", ["val"]):
        scored, calibration = choose_images(boxsight.read_dataset(data), 200)
        assert (len(scored), len(calibration)) == (4, 2) and not {*scored.paths} & {*calibration}
