"""Two real processes, on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from checkpoints import save_checkpoint, seeded_network
from pictures import RED, cells, save
from safetensors.torch import load_file

import boxsight
from boxsight.training.resuming import open_last

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def start(*arguments):
    command = [*TORCHRUN, *LOOPBACK, "-m", "boxsight", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def together(*arguments):
    with start(*arguments) as child:
        out = child.stdout.read()
    assert child.returncode == 0, out
    return out


def test_detect_does_each_image_once(colour_weights):
    paths = [str(save(Path(f"in/{n % 2}/{n // 2}.png"), cells((n, 2, RED)))) for n in range(9)]
    Path("runs/detect/exp").mkdir(parents=True)
    Path("runs/detect/exp/detections.7.jsonl").write_text("of an earlier run, with more processes")
    flags = ["--weights", colour_weights, "--img", 96, "--save-txt", "--exist-ok"]
    out = together("detect", "in", *flags)
    assert out.count("9 images in") == out.count("9 objects") == 1
    files = sorted(Path("runs/detect/exp").glob("detections*.jsonl"))
    rows = [[json.loads(line) for line in file.read_text().splitlines()] for file in files]
    assert list(map(len, rows)) == [4, 5] and len(list(Path("runs").rglob("*.txt"))) == 9
    found = {row["source"]: row["objects"][0]["box"][0] for part in rows for row in part}
    assert found == {path: 8 * n for n, path in enumerate(paths)}


def test_training_goes_on_after_a_process_is_killed_and_val_merges_exactly(demo, tmp_path):
    weights, last = save_checkpoint(tmp_path / "a.pt", seeded_network()), "weights/last.safetensors"
    folder = Path("runs/train/exp")
    with start("train", demo, "--model", weights, "--img", 96, "--epochs", 15) as child:
        while child.poll() is None and not (folder / "weights/best.onnx").exists():
            time.sleep(0.02)
        workers = Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().split()
        environments = {pid: Path(f"/proc/{pid}/environ").read_bytes() for pid in workers}
        (second,) = (pid for pid, text in environments.items() if b"\0RANK=1\0" in b"\0" + text)
        os.kill(int(second), signal.SIGKILL)
        assert "To carry on: boxsight train --resume" in child.stdout.read()
    assert child.returncode and 0 < open_last(folder / last).state.schedule.step < 60

    out = together("train", "--resume")
    assert out.count("Resuming") == out.count("Best on") == 1 and "in 2 processes" in out
    state = open_last(folder / last).state
    losses = [sum(epoch.losses.values()) for epoch in state.history.epochs]
    assert state.schedule.step == 60 and len(losses) == 15 and losses[-1] < losses[0]
    assert all(map(torch.Tensor.all, map(torch.isfinite, load_file(folder / last).values())))

    best = folder / "weights/best.onnx"
    together("val", demo, "--model", best, "--task", "train", "--save-json")
    boxsight.save_evaluation(boxsight.evaluate(best, demo, "train"), "alone", predictions=True)
    merged, alone = (Path(f, "predictions.json").read_bytes() for f in ("runs/val/exp", "alone"))
    assert merged == alone and len(list(Path("runs/val").iterdir())) == 1
