"""Cards and checkpoints that are spoilt in the ways that `fuzz.py` has found."""

import json
from pathlib import Path

import onnx
import pytest
from checkpoints import save_checkpoint, seeded_network
from pictures import BLUE, cells

import boxsight
from boxsight import ModelError
from boxsight.weights.saved import save_model

SAVED = Path(__file__).with_name("saved")
RULE = {"mode": "pad", "size": [96, 96]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resize": RULE | {"size": [0, 0]}}, "a size must be"),
        ({"resize": RULE | {"size": [10**6, 10**6]}}, "a size must be"),
        ({"resize": RULE | {"multiple": 0}}, "multiple must be"),
        ({"nms": {"iou": -1, "one_class_per_box": True}}, "a threshold must be"),
        ({"tile": 1}, "tile must be"),
        ({"keypoints": {"names": ["a"], "skeleton": [[0, 1]]}}, "keypoint's number"),
        ({"class_names": ["red"]}, "names 1 classes, and the model has more"),
        ({"arguments": {"a": "NESTED"}}, "damaged"),
    ],
)
def test_an_edited_card_gets_a_clear_error(tmp_path, changes, message):
    graph = onnx.load(SAVED / "export-2.onnx")
    (entry,) = graph.metadata_props
    entry.value = json.dumps(json.loads(entry.value) | changes).replace('"NESTED"', "[" * 5000)
    onnx.save(graph, tmp_path / "a.onnx")
    with pytest.raises(ModelError, match=message):
        boxsight.load(tmp_path / "a.onnx")(cells((2, 2, BLUE)))


@pytest.mark.parametrize("dropout", [-0.5, []])
def test_a_saved_dropout_is_checked(tmp_path, dropout):
    detector, card = boxsight.load_torch(SAVED / "sight-1.safetensors")
    card.arguments["dropout"] = dropout
    save_model(tmp_path / "a.safetensors", detector.state_dict(), card)
    with pytest.raises(ModelError, match="do not fit its card"):
        boxsight.load_torch(tmp_path / "a.safetensors")


def test_a_layer_that_reads_a_later_one_is_refused(tmp_path):
    network = seeded_network()
    network.model[2].f = 7
    with pytest.raises(ModelError, match="layer 2 reads"):
        boxsight.load_torch(save_checkpoint(tmp_path / "a.pt", network))


def test_a_layer_that_fails_only_when_it_is_run_gets_a_clear_error(tmp_path):
    network = seeded_network()
    network.model[1].bn.eps = -1.0
    model = boxsight.load(save_checkpoint(tmp_path / "a.pt", network), device="torch-cpu")
    with pytest.raises(ModelError, match="cannot run at 96x64"):
        model(cells(), imgsz=96)
