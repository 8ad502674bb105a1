import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from checkpoints import save_checkpoint, seeded_network
from deployed import in_both_runtimes, in_onnx_runtime
from pictures import BLUE, GREEN, RED, cells, noise, save

import boxsight
from boxsight import ExportError, SettingsError
from boxsight.exporting import building
from boxsight.geometry import center_to_corners
from boxsight.graphs import ending
from boxsight.hub.locate import locate

SCENE = cells((2, 2, RED), (6, 4, RED), (10, 6, BLUE))
BOXES = [[16, 16, 24, 24], [48, 32, 56, 40], [80, 48, 88, 56]]
BOTH = ["onnx", "openvino"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("seeded") / "seeded.pt", seeded_network())


def write_cells(folder, splits=("train", "val"), blank=()):
    """A YOLO dataset for the colour model. The images of the `blank` splits are black."""
    random = np.random.default_rng(0)
    for split in splits:
        for number in range(6):
            painted = [(3 * n + random.integers(2), random.integers(8), n) for n in range(3)]
            pixels = cells(*painted) * (split not in blank)
            save(Path(folder, "images", split, f"{number}.png"), pixels)
            rows = [f"{n} {(x + 0.5) / 12} {(y + 0.5) / 8} {1 / 12} 0.125" for x, y, n in painted]
            Path(folder, "labels", split).mkdir(parents=True, exist_ok=True)
            Path(folder, "labels", split, f"{number}.txt").write_text("\n".join(rows))
    settings = {split: f"images/{split}" for split in splits} | {"names": ["red", "green", "blue"]}
    Path(folder, "data.yaml").write_text(json.dumps(settings))
    return folder


def test_an_export_takes_images_alone_and_holds_its_card(colour_weights):
    done = boxsight.export(colour_weights, include=BOTH, imgsz=96, conf=0.4)
    assert done.paths == [Path("runs/export/exp", f"colours{end}") for end in (".onnx", ".xml")]
    onnx.checker.check_model(done.path, full_check=True)
    for outputs in in_both_runtimes(*done.paths, np.stack([SCENE, cells(), SCENE])):
        assert list(outputs) == ["boxes", "scores", "labels", "ceiling"]
        assert (outputs["scores"] > 0.4).sum(1).tolist() == [3, 0, 3]
        np.testing.assert_allclose(sorted(outputs["boxes"][2, :3].tolist()), BOXES, atol=1e-3)
    for path in done.paths:
        model = boxsight.load(path)
        assert model.card.to_json() == done.card.to_json()
        assert (model.card.conf, model.card.resize.size[0]) == (0.4, 96)
        assert sorted(model(SCENE).boxes.tolist()) == BOXES
    assert b"site-packages" not in done.path.read_bytes()


def test_with_nms_it_gives_final_objects_and_says_when_it_has_no_room(colour_weights):
    done = boxsight.export(colour_weights, "a.onnx", include=BOTH, nms=True, max_det=5)
    images = np.stack([SCENE, cells(), cells(*((n, n, GREEN) for n in range(7)))])
    for outputs in in_both_runtimes(*done.paths, images):
        assert outputs["count"].tolist() == [3, 0, 5] and outputs["complete"].all()
        assert outputs["labels"].tolist() == [[RED, RED, BLUE, -1, -1], [-1] * 5, [GREEN] * 5]
        assert not outputs["boxes"][1].any() and not outputs["scores"][0, 3:].any()
    for outputs in in_both_runtimes(*done.paths, cells()[None]):  # no box at all reaches NMS
        assert outputs["count"].tolist() == [0]

    crowd = np.full((640, 640, 3), (255, 0, 0), np.uint8)
    for path in done.paths:  # boxsight itself is held to none of the file's limits
        assert len(boxsight.load(path)(crowd, max_det=10_000)) == 6400


@pytest.mark.slow
def test_candidates_that_run_out_are_not_passed_off_as_complete(seeded):
    done = boxsight.export(seeded, "a.onnx", nms=True, conf=0, iou=0.01, agnostic_nms=True)
    outputs = in_onnx_runtime(done.path, noise(256, 256)[None])
    assert outputs["count"][0] < 300 and not outputs["complete"][0]
    assert boxsight.load(done).card.nms.agnostic


@pytest.mark.parametrize("flags", [{}, {"dynamic": True}, {"batch_size": 2, "opset": 12}])
def test_output0_is_yolov5s_layout(seeded, flags):
    done = boxsight.export(seeded, "a.onnx", include=BOTH, output0=True, imgsz=[64, 96], **flags)
    shape = (3, 3, 128, 64) if flags.get("dynamic") else (flags.get("batch_size", 1), 3, 64, 96)
    network, images = seeded_network(), torch.rand(shape)
    with torch.no_grad():
        wanted = [network(255 * image.permute(1, 2, 0)) for image in images]

    def assert_right(output0):
        for rows, (boxes, scores) in zip(output0, wanted, strict=True):
            np.testing.assert_allclose(center_to_corners(rows[:, :4]), boxes, atol=0.01)
            np.testing.assert_allclose(rows[:, 4:5] * rows[:, 5:], scores, atol=1e-4)

    for outputs in in_both_runtimes(*done.paths, images.numpy()):
        assert_right(outputs["output0"])
    facts = {one.key: one.value for one in onnx.load(done.path).metadata_props}
    assert facts["names"] == "{0: 'a', 1: 'b', 2: 'c'}" and facts["stride"].isdecimal()

    found, usual = (boxsight.load(m, "fp32")(noise(64, 96), imgsz=[64, 96]) for m in (done, seeded))
    np.testing.assert_allclose(found.boxes, usual.boxes, atol=0.01)
    if not flags.get("dynamic"):
        reader = cv2.dnn.readNetFromONNX(str(done.path))
        reader.setInput(images.numpy())
        assert_right(reader.forward())
        with pytest.raises(SettingsError, match="takes --img 64 96"):
            boxsight.load(done)(noise(), imgsz=320)


def test_an_image_that_needs_scaling_gets_the_same_boxes_everywhere(seeded):
    done = boxsight.export(seeded, "a.onnx", include=BOTH, nms=True)
    models = [boxsight.load(path, "fp32") for path in (seeded, *done.paths)]
    models.append(boxsight.load(seeded, "fp32", device="torch-cpu"))
    first, *others = (model(noise(150, 333), imgsz=128, conf=0.01, max_det=10) for model in models)
    for found in others:
        np.testing.assert_allclose(found.boxes, first.boxes, atol=0.05)
    assert len(first) == 10


def test_half_halves_the_weights(seeded, monkeypatch):
    monkeypatch.setattr(building.editing, "_SMALLEST_WEIGHT", 64)

    def weight_bytes(path):
        return sum(len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer)

    whole, half = (boxsight.export(seeded, f"{h}.onnx", half=h) for h in (False, True))
    assert weight_bytes(half.path) < 0.8 * weight_bytes(whole.path)
    found = [in_onnx_runtime(done.path, noise(64, 96)[None]) for done in (whole, half)]
    assert found[1]["boxes"].dtype == np.float32
    np.testing.assert_allclose(found[1]["scores"], found[0]["scores"], atol=0.01)


def test_a_file_that_differs_from_its_source_is_not_kept(seeded, monkeypatch):
    def spoil(graph):
        tensor = max(graph.graph.initializer, key=lambda one: len(one.raw_data))
        tensor.raw_data = tensor.raw_data[4:] + tensor.raw_data[:4]

    Path("a.onnx").write_text("an earlier export")
    monkeypatch.setattr(building.editing, "halve_weights", spoil)
    with pytest.raises(ExportError, match="of its source's best boxes"):
        boxsight.export(seeded, "a.onnx", half=True)
    monkeypatch.setattr(ending, "_SAME_BOX", 0.01)
    with pytest.raises(ExportError, match="NMS does not keep the right boxes"):
        boxsight.export(seeded, "a.onnx", nms=True, conf=0)
    assert [path.name for path in Path().iterdir()] == ["a.onnx"]
    assert Path("a.onnx").read_text() == "an earlier export"


def test_the_command_takes_yolov5s_flags_and_reports_the_change(cli, colour_weights):
    status, out, errors = cli(
        *["export", "--weights", colour_weights, "--include", "onnx", "openvino", "--img", 96],
        *["--dynamic", "--simplify", "--device", "cpu", "--half", "--data", write_cells("cells")],
    )
    assert (status, errors) == (0, [])
    assert "AP on 6 images of val: 100.00 before, 100.00 now (+0.00)" in out
    assert "ms now" in out and "colours-half.xml" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--include", "tflite"], "tflite"),
        (["--int8"], "give --data"),
        (["--int8", "--half"], "not both"),
        (["--nms", "--output0"], "no NMS in it"),
        (["--output", "a.pt"], "must end in .onnx or .xml"),
        (["--output", "a.xml", "--include", "onnx"], "must end in .onnx"),
        (["--output", "other.xml"], "would replace other.bin"),
        (["--output", "other.bin/a.onnx"], "not a folder"),
        (["--opset", "98"], "opset 98"),
    ],
)
def test_bad_flags_get_one_line_and_no_file(cli, colour_weights, flags, message):
    Path("other.bin").touch()
    status, _, (error,) = cli("export", colour_weights, *flags)
    assert status != 0 and message in error
    assert [path.name for path in Path().iterdir()] == ["other.bin"]


def test_the_source_is_never_replaced_and_an_export_is_no_source(cli, colour_weights):
    shutil.copy(locate(colour_weights).graph(), "best.onnx")
    assert "the model itself" in cli("export", "best.onnx", "--output", "./best.onnx")[2][0]
    assert "needs the weights" in cli("export", "best.onnx", "--output0")[2][0]
    assert cli("export", "best.onnx", "--output", "a.onnx", "--include", *BOTH)[0] == 0
    for export in "a.onnx", "a.xml":
        assert "an export already" in cli("export", export)[2][0]
    Path("a.bin").unlink()
    assert "needs a.bin beside it" in cli("detect", "--model", "a.xml")[2][0]


def test_detect_and_val_need_nothing_of_the_torch_extra(colour_weights):
    done = boxsight.export(colour_weights, "a.onnx", imgsz=96, nms=True)
    script = (
        "import sys; sys.modules.update(dict.fromkeys(sys.argv.pop().split()));"
        "from boxsight.__main__ import run; run()"
    )
    extra = "torch torchvision timm transformers onnx onnx_ir onnxruntime nncf safetensors filelock"
    for command, words in (("detect", "18 objects"), ("val", "AP 1.000")):
        source = write_cells("cells") + "/images/val" * (command == "detect")
        line = [sys.executable, "-c", script, command, source, "--model", done.path, extra]
        assert words in subprocess.run(line, capture_output=True, text=True, check=True).stdout


def test_an_export_of_format_version_2_still_runs():
    model = boxsight.load(Path(__file__).with_name("saved") / "export-2.onnx")
    assert (model.card.layout, model.card.tile) == ("objects", 160)
    assert sorted(model(np.pad(SCENE, ((0, 96), (0, 192), (0, 0)))).boxes.tolist()) == BOXES
