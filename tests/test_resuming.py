import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from labelled import FORMATS, write
from safetensors import safe_open
from safetensors.torch import save_file
from trained import TINY_FLAGS, weights_of

import boxsight
from boxsight.errors import ModelError, TrainingError
from boxsight.training.folders import sole_use
from boxsight.training.learner import Learner
from boxsight.training.validator import Validator
from boxsight.weights.saved import load_model

SAVED = Path(__file__).with_name("saved")


def same_weights(a, b):
    for name in ("last", "best"):
        torch.testing.assert_close(weights_of(a, name), weights_of(b, name), rtol=0, atol=0)


def scores(folder):
    """The rows of results.csv, without their times."""
    rows = [line.split(",") for line in (folder / "results.csv").read_text().splitlines()]
    return [row[:1] + row[2:] for row in rows]


def interrupt(monkeypatch, owner, method, at_call):
    """Press Ctrl-C during a call."""
    original, calls = getattr(owner, method), []

    def pressed(*arguments):
        calls.append(None)
        if len(calls) == at_call:
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    monkeypatch.setattr(owner, method, pressed)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
@pytest.mark.slow
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(demo, train, cli):
    flags = [*TINY_FLAGS, "--epochs", "12", "--dropout", "0.1", "--name", "killed"]
    child = subprocess.Popen([sys.executable, "-m", "boxsight", "train", demo, *flags])
    killed = Path("runs/train/killed")
    while child.poll() is None and not ((killed / "results.csv").exists() and scores(killed)[2:]):
        time.sleep(0.02)
    child.kill()
    assert child.wait() == -signal.SIGKILL and len(scores(killed)) < 13
    save = (  # and then one that dies in the middle of saving
        "import os, sys, pathlib; from boxsight.files import atomic_write\n"
        "with atomic_write(pathlib.Path(sys.argv[1])) as part: part.write_text('half'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", save, killed / "weights/last.safetensors"], check=True)
    assert list(killed.rglob(".partial*")) and cli("train", "--resume")[0] == 0
    unbroken = train(epochs=12, dropout=0.1).folder
    same_weights(killed, unbroken)
    assert scores(killed) == scores(unbroken)
    assert not list(killed.rglob(".partial*"))


@pytest.mark.parametrize(
    ("owner", "method", "call"), [(Learner, "step", 6), (Validator, "score", 2)]
)
def test_ctrl_c_loses_not_one_step(train, monkeypatch, owner, method, call):
    unbroken = train(epochs=3).folder
    interrupt(monkeypatch, owner, method, call)
    with pytest.raises(KeyboardInterrupt):
        train(epochs=3)
    stopped = Path("runs/train/exp2")
    with safe_open(stopped / "weights/last.safetensors", "pt") as file:
        assert json.loads(file.metadata()["boxsight.training"])["schedule"]["step"] in (6, 8)
    assert boxsight.train(resume=stopped, quiet=True).folder == stopped
    same_weights(stopped, unbroken)
    assert scores(stopped) == scores(unbroken)


def test_a_worse_score_after_resuming_does_not_replace_the_best(train, monkeypatch):
    score, figures = Validator.score, [0.5, 0.4, 0.3]

    def scripted(*arguments):
        evaluation = score(*arguments)
        evaluation.figures["ap"] = figures.pop(0) if figures else evaluation.ap
        return evaluation

    monkeypatch.setattr(Validator, "score", scripted)
    interrupt(monkeypatch, Learner, "step", 5)
    with pytest.raises(KeyboardInterrupt):
        train(epochs=3)
    files = [Path("runs/train/exp/weights", name) for name in ("best.safetensors", "best.onnx")]
    before = [path.read_bytes() for path in files]
    files[1].unlink()
    run = boxsight.train(resume=True, quiet=True)
    assert [row[-2] for row in scores(run.folder)[1:]] == ["0.5", "0.4", "0.3"]
    assert [path.read_bytes() for path in files] == before

    # Taken out of its folder, it gets a new one, and does without the best weights.
    mine = write(Path("mine/hyp.yaml"), "my own")
    loose = shutil.copy(run.folder / "weights/last.safetensors", "mine")
    moved = boxsight.train(resume=loose, quiet=True)
    assert moved.folder.name == "exp2" and moved.onnx.exists() and mine.read_text() == "my own"


def test_the_latest_run_of_a_name_is_resumed_unless_it_is_still_going(train):
    folders = [train(name=name).folder for name in ("a[1]", "a[1]", "b")]
    assert boxsight.train(resume=True, name="a[1]", quiet=True).folder == folders[1]
    with sole_use(folders[2]), pytest.raises(TrainingError, match="still going"):
        boxsight.train(resume=folders[2], quiet=True)


@pytest.mark.parametrize(("name", "writes"), [("last.safetensors", 2), ("best.safetensors", 1)])
def test_a_full_disk_leaves_a_run_that_can_be_resumed(demo, train, cli, monkeypatch, name, writes):
    unbroken = train(epochs=2, hyp={"lr0": 0.001}).folder
    write_bytes, allowed = Path.write_bytes, iter(range(writes if "last" in name else 0))

    def filling(path, content):
        if path.name == name and next(allowed, None) is None:
            write_bytes(path, content[:1000])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        hyp = write(Path("hyp.yaml"), "lr0: 0.001")
        status, _, err = cli("train", demo, *TINY_FLAGS, "--epochs", 2, "--hyp", hyp)
    assert status == 1 and "No space left" in err[-1]
    assert load_model(Path("runs/train/exp2/weights/last.safetensors"))[1].family == "sight"
    same_weights(boxsight.train(resume="runs/train/exp2", quiet=True).folder, unbroken)


def test_a_moved_dataset_is_followed_and_an_edited_one_is_noticed(demo, train):
    run = train(shutil.copytree(demo, "data"))
    Path("data").rename("moved")
    before = weights_of(run.folder)
    assert boxsight.train("moved", resume=True, quiet=True).ap == run.ap
    torch.testing.assert_close(weights_of(run.folder), before, rtol=0, atol=0)
    write(Path("moved/labels/train/train_0000.txt"), "1 0.5 0.5 0.2 0.2\n")
    with pytest.raises(TrainingError, match=r"have changed.*--weights .*last\.safetensors"):
        boxsight.train("moved", resume=True, quiet=True)


def test_a_trained_model_is_trained_further(train):
    first = train(epochs=2)
    further = train(model=first.weights, backbone=None, scratch=False, imgsz=None, hyp={"lr0": 0})
    assert boxsight.load(further.onnx).card.resize.size == (96, 96)
    before, after = weights_of(first.folder, "best"), weights_of(further.folder)
    assert torch.equal(before["class_branch.out.weight"], after["class_branch.out.weight"])
    with pytest.raises(TrainingError, match="a model and not a run"):
        boxsight.train(resume=first.weights)


def test_a_model_of_format_1_gives_what_it_gave():
    detector, card = load_model(SAVED / "sight-1.safetensors")
    wanted = json.loads((SAVED / "sight-1.json").read_text())
    image = (torch.arange(64 * 96 * 3) ** 2 % 251).to(torch.uint8).view(1, 64, 96, 3)
    boxes, scores, labels = detector(image, 5)[:3]
    assert card.tile is None and labels[0].tolist() == wanted["labels"]
    torch.testing.assert_close(boxes[0], torch.tensor(wanted["boxes"]), atol=0.01, rtol=0)
    torch.testing.assert_close(scores[0], torch.tensor(wanted["scores"]), atol=1e-4, rtol=0)


def test_a_run_of_version_1_carries_on(tmp_path):
    """A tiny YOLOv5 network with seeded weights, stopped in the second of three epochs."""
    last = tmp_path / "run" / "weights" / "last.safetensors"
    last.parent.mkdir(parents=True)
    shutil.copyfile(SAVED / "run-1.safetensors", last)
    data = FORMATS["yolo"](tmp_path / "data")
    write(data / "data.yaml", "train: images\nval: images\nnames: [dog, cat]\n")
    run = boxsight.train(data, resume=last, quiet=True)
    assert [row[0] for row in scores(run.folder)] == ["epoch", "1", "2", "3"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda card: card | {"format_version": 99}, "newer boxsight"),
        (lambda card: card | {"family": "other"}, "newer boxsight"),
        (lambda card: card | {"arguments": card["arguments"] | {"width": 10**6}}, "do not fit"),
        (lambda card: card | {"arguments": card["arguments"] | {"depth": 10**9}}, "depth"),
        (lambda card: card | {"arguments": {"size": 3}}, "do not fit"),
        (lambda card: card | {"class_names": ["one"]}, "classes"),
        (lambda card: None, "no boxsight card"),
    ],
)
def test_a_spoilt_model_file_is_refused(tmp_path, change, complaint):
    with safe_open(SAVED / "sight-1.safetensors", "pt") as file:
        card = change(json.loads(file.metadata()["boxsight"]))
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    save_file(tensors, tmp_path / "a.safetensors", card and {"boxsight": json.dumps(card)})
    with pytest.raises(ModelError, match=complaint):
        boxsight.load(tmp_path / "a.safetensors")


def test_a_cut_file_is_refused(tmp_path):
    (tmp_path / "last.safetensors").write_bytes((SAVED / "run-1.safetensors").read_bytes()[:-9])
    with pytest.raises(TrainingError, match="not a readable safetensors file"):
        boxsight.train(resume=tmp_path)
