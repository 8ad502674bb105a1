import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from pictures import BLUE, RED, cells, noise, save

from boxsight import Detections, Style, read_image
from boxsight.hub.catalog import CATALOG
from boxsight.hub.locate import locate
from boxsight.runs.detect import DetectRun, Saving

SCENE = cells((2, 2, RED), (6, 4, RED), (10, 6, BLUE))
RUN = Path("runs/detect/exp")


@pytest.fixture
def detect(cli, colour_weights):
    save(Path("in/a.png"), SCENE)
    save(Path("in/empty.jpg"), cells())
    return lambda *flags: cli("detect", "--weights", colour_weights, "--img", 96, *flags)


def files(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


def lines(folder=RUN):
    return [json.loads(line) for line in (folder / "detections.jsonl").read_bytes().splitlines()]


def test_yolov5s_flags_and_files(detect):
    status, out, errors = detect(
        *["--source", "in", "--conf-thres", 0.3, "--iou-thres", 0.5, "--max-det", 9, "--half"],
        *["--device", "cpu", "--classes", 0, 2, "--agnostic-nms", "--line-thickness", 1],
        *["--save-txt", "--save-conf", "--save-crop", "--save-csv", "--hide-labels", "--hide-conf"],
    )
    assert (status, errors) == (0, [])
    assert "3 objects: 2 red, 1 blue" in out
    assert str(RUN) in out
    assert files(RUN) == [
        *["a.png", "crops/blue/a.jpg", "crops/red/a-2.jpg", "crops/red/a.jpg"],
        *["detections.jsonl", "empty.jpg", "labels/a.txt", "predictions.csv"],
    ]
    first, second = lines()
    assert second == {"source": str(Path("in/empty.jpg")), "width": 96, "height": 64, "objects": []}
    score = pytest.approx(0.953, abs=0.01)
    assert first["objects"][2] == {
        "name": "blue",
        "class": 2,
        "score": score,
        "box": [80, 48, 88, 56],
    }
    assert (RUN / "labels/a.txt").read_text().startswith("2 0.875 0.8125 0.0833333 0.125 0.9")
    table = (RUN / "predictions.csv").read_text().splitlines()
    assert table[:2] == ["Image Name,Prediction,Confidence", "a.png,blue,0.95"]
    assert read_image(RUN / "crops/blue/a.jpg").shape == (19, 19, 3)
    assert (read_image(RUN / "a.png") != SCENE).any()
    assert files("in") == ["a.png", "empty.jpg"]


@pytest.mark.parametrize("size", [["--img=96"], ["--img", 64, 96]])
def test_a_source_may_follow_the_size(cli, colour_weights, size):
    save(Path("~a.png"), SCENE)
    assert "2 red" in cli("detect", "--model", colour_weights, *size, "~a.png")[1]


def test_runs_are_numbered(detect):
    for _ in range(3):
        assert detect("in/a.png", "--nosave")[0] == 0
    assert files("runs/detect") == [f"exp{n}/detections.jsonl" for n in ("", 2, 3)]


def test_exist_ok_replaces_these_images_results_and_no_others(detect):
    flags = ["--save-txt", "--save-crop", "--save-csv", "--exist-ok"]
    detect(save(Path("b.png"), SCENE), *flags)
    for _ in range(2):
        detect("in", *flags)
    assert len(lines()) == 2
    assert len((RUN / "labels/a.txt").read_text().splitlines()) == 3
    assert len((RUN / "predictions.csv").read_text().splitlines()) == 4
    detect("in", *flags, "--conf", 1)
    assert files(RUN / "labels") == ["b.txt"]
    assert files(RUN / "crops") == ["blue/b.jpg", "red/b-2.jpg", "red/b.jpg"]
    detect("in", "--exist-ok")
    assert not (RUN / "predictions.csv").exists()


def test_results_never_land_among_the_inputs(detect):
    status, _, errors = detect("in", "--project", ".", "--name", "in", "--exist-ok")
    assert (status, errors) == (
        1,
        ["error: in holds the input images, so results cannot be written there"],
    )
    np.testing.assert_array_equal(read_image("in/a.png"), SCENE)


def test_equal_names_get_separate_outputs(detect):
    for name in ("in/a.jpg", "in/more/a.png", "in/a-2.png"):
        save(Path(name), SCENE)
    detect("in", "--save-txt", "--save-crop")
    assert len(files(RUN / "labels")) == 4
    assert len(files(RUN / "crops")) == 4 * 3
    assert len([*RUN.glob("*.png"), *RUN.glob("*.jpg")]) == 5


def test_bad_images_are_named_and_the_rest_are_done(detect):
    Path("in/broken.jpg").write_text("no")
    for name in ("in/damaged1.jpg", "in/damaged2.jpg"):
        path = save(Path(name), noise())
        path.write_bytes(path.read_bytes()[:-2000] + b"\xff\xd9")
    status, out, errors = detect("in", "gone.png")
    assert status == 1
    assert "4 images" in out
    assert "2 failed" in out
    assert len(lines()) == 4
    for error, part in zip(errors, ["gone.png", "broken.jpg", "2 damaged images"], strict=True):
        assert part in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--augment"], "--augment"),
        (["--conf", "high"], "high"),
        (["--conf", "25"], "conf must be from 0 to 1"),
        (["--classes", "pink"], "no class 'pink'"),
        (["--device", "99"], "no GPU 99"),
        (["--vid-stride", "0"], "vid-stride"),
        (["--tile", "8"], "tile must be"),
        (["--half", "--precision", "fp32"], "contradict"),
        (["--project", "in/a.png"], "a.png"),
    ],
)
def test_bad_flags_get_one_line_and_leave_no_run(detect, flags, message):
    status, _, (error,) = detect("in", *flags)
    assert status != 0
    assert message in error
    assert not Path("runs").exists()


def test_class_and_file_names_stay_text(tmp_path):
    names = ("../x", "=1+1", "<script>")
    source = str(save(tmp_path / "in" / "=cmd.png", SCENE))
    found = Detections(
        [[0, 0, 9, 9]] * 3,
        [0, 1, 2],
        [0.9] * 3,
        class_names=names,
        source=source,
        width=96,
        height=64,
    )
    saving = Saving(save_crop=True, save_csv=True, project=tmp_path / "out")
    with DetectRun([source], saving, Style()) as run:
        run.save_files(found)
    assert files(run.folder / "crops") == ["=1+1/=cmd.jpg", "_._x/=cmd.jpg", "_script_/=cmd.jpg"]
    rows = list(csv.reader((run.folder / "predictions.csv").read_text().splitlines()))
    assert ["'=cmd.png", "'=1+1", "0.90"] in rows
    assert tuple(item["name"] for item in lines(run.folder)[0]["objects"]) == names


def test_models_lists_the_catalog(cli):
    status, out, _ = cli("models")
    assert status == 0
    assert all(name in out for name in CATALOG)


def test_a_cached_run_needs_no_torch_and_writes_nothing_at_home(detect, colour_weights, tmp_path):
    home, cache = tmp_path / "home", tmp_path / "cache"
    home.mkdir()
    (cache / "converted").mkdir(parents=True)
    shutil.copy(locate(colour_weights).graph(), cache / "converted")
    # Nothing inherited: CI=true, or our own switches, would hide telemetry.
    environment = {"HOME": str(home), "BOXSIGHT_CACHE": str(cache), "PYTHONPROFILEIMPORTTIME": "1"}
    script = "import boxsight, sys; print(boxsight.load(sys.argv[1])('in/a.png', imgsz=96))"
    for command in (["-m", "boxsight", "detect", "--img", "96", "in", "--model"], ["-c", script]):
        done = subprocess.run(
            [sys.executable, *command, colour_weights],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert "2 red, 1 blue" in done.stdout
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "openvino" in imported
        assert not imported & {"torch", "transformers", "numba"}
    assert not list(home.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="sends signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_keeps_what_is_done(detect, colour_weights, stop):
    for number in range(3000):
        os.link("in/a.png", f"in/{number}.png")
    command = ["detect", "in", "--weights", colour_weights, "--save-txt", "--nosave"]
    with subprocess.Popen(
        [sys.executable, "-m", "boxsight", *command],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        while child.poll() is None and not any(RUN.glob("labels/*")):
            time.sleep(0.005)
        child.send_signal(stop)
        assert child.stderr.read().strip() == "Stopped. The results so far are kept."
    assert child.returncode == 130
    assert 0 < len(lines()) == len(files(RUN / "labels")) < 3000
