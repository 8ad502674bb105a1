import gc
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from checkpoints import colour_network, save_checkpoint
from trained import TINY

import boxsight
from boxsight.cli.main import main
from boxsight.privacy import disable_telemetry

gc.set_threshold(200_000)  # as the command has it, which makes tracing a graph much quicker
disable_telemetry()  # before any test imports an oracle
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
if "PYTEST_XDIST_WORKER" in os.environ:  # each has one core's worth; a child process likewise
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for all of xdist's processes, so that each graph is traced once."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ["BOXSIGHT_CACHE"] = str(shared / "cache")


@pytest.fixture(scope="session", autouse=True)
def processor_unless_asked():
    """The tests that are not about a GPU expect the processor's results."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("boxsight.devices.choice._has_nvidia_driver", lambda: False)
        yield


@pytest.fixture(scope="session")
def real_data():
    """Photographs, labels and a checkpoint that cannot be kept in the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("BOXSIGHT_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no real data: see docs/development.md")
    return folder


@pytest.fixture(scope="session")
def colour_weights(tmp_path_factory):
    """A YOLOv5 checkpoint that finds each red, green or blue 8x8 cell. Already converted."""
    path = save_checkpoint(tmp_path_factory.mktemp("weights") / "colours.pt", colour_network())
    boxsight.load(path)
    return path


@pytest.fixture(scope="session")
def colour_model(colour_weights):
    return boxsight.load(colour_weights)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs the command in an empty folder, and gives its status, output and error lines."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return status, out, err.splitlines()

    return run


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """40 images of shapes: four steps an epoch."""
    return boxsight.write_demo(tmp_path_factory.mktemp("demo") / "shapes", images=40).path


@pytest.fixture
def train(demo, tmp_path, monkeypatch):
    """Trains a tiny model for one epoch, or as the keywords say, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda data=demo, **settings: boxsight.train(data, **{**TINY, "epochs": 1, **settings})
