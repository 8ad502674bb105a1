import dataclasses
import hashlib
import os
import shutil
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from checkpoints import save_checkpoint, seeded_network
from pictures import RED, cells

import boxsight
from boxsight import ModelError
from boxsight.hub.catalog import CATALOG
from boxsight.hub.locate import locate


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """An empty folder, served on loopback in place of YOLOv5's release."""
    served = tmp_path / "served"
    served.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("BOXSIGHT_YOLOV5_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("BOXSIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield served
    server.shutdown()
    server.server_close()


def test_a_name_downloads_once_with_a_progress_bar(mirror, colour_weights, monkeypatch, capfd):
    digest = hashlib.sha256(colour_weights.read_bytes()).hexdigest()
    monkeypatch.setitem(CATALOG, "yolov5s", dataclasses.replace(CATALOG["yolov5s"], sha256=digest))
    served = Path(shutil.copy(colour_weights, mirror / "yolov5s.pt"))
    assert locate("yolov5s").path.read_bytes() == colour_weights.read_bytes()
    assert "100%" in capfd.readouterr().err
    served.unlink()
    assert locate("yolov5s.pt") == locate("yolov5s")


@pytest.mark.parametrize(
    ("name", "served", "message"),
    [
        ("yolov5n", "weights", "wrong checksum"),
        ("yolov5l", "page", "did not send"),
        ("yolov5m", None, "404"),
    ],
)
def test_a_bad_download_is_not_kept(mirror, colour_weights, name, served, message):
    if served:
        content = colour_weights.read_bytes() if served == "weights" else b"<html>Sign in"
        (mirror / f"{name}.pt").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        boxsight.load(name)
    assert not list(mirror.parent.glob("cache/downloads/*"))


def test_torchvisions_files_are_checked_by_the_start_of_their_checksum(mirror, monkeypatch):
    entry = CATALOG["ssd300-vgg16"]
    (mirror / entry.address).write_bytes(b"weights")
    monkeypatch.setenv("BOXSIGHT_TORCHVISION_MIRROR", os.environ["BOXSIGHT_YOLOV5_MIRROR"])
    with pytest.raises(ModelError, match="wrong checksum"):
        locate(entry.name)
    start = hashlib.sha256(b"weights").hexdigest()[:8]
    monkeypatch.setitem(CATALOG, entry.name, dataclasses.replace(entry, sha256=start))
    assert locate(entry.name).path.read_bytes() == b"weights"


def test_no_network(mirror, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("BOXSIGHT_YOLOV5_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ModelError, match="cannot be reached"):
            boxsight.load("yolov5x")


@pytest.mark.parametrize(
    ("name", "message"),
    [("yolo5s", "did you mean yolov5s"), ("weights/best.pt", "no such file"), ("zzz", "lists")],
)
def test_unknown_models(name, message):
    with pytest.raises(ModelError, match=message):
        boxsight.load(name)


def test_conversions_follow_the_content(tmp_path):
    path = save_checkpoint(tmp_path / "best.pt", seeded_network())
    first = locate(path).graph()
    assert locate(shutil.copy(path, tmp_path / "copy.pt")).graph() == first
    assert locate(save_checkpoint(path, seeded_network(seed=1))).graph() != first


def test_a_converted_file_loads_by_itself(colour_weights, tmp_path):
    copy = Path(shutil.copy(locate(colour_weights).graph(), tmp_path / "model.onnx"))
    assert boxsight.load(copy)(cells((1, 1, RED)), imgsz=96).names.tolist() == ["red"]
    copy.write_bytes(b"not a graph")
    with pytest.raises(ModelError, match="not a readable ONNX file"):
        boxsight.load(copy)


def test_a_spoilt_compiled_graph_is_made_again(colour_weights, tmp_path, monkeypatch):
    graph = locate(colour_weights).graph()
    monkeypatch.setenv("BOXSIGHT_CACHE", str(tmp_path))
    boxsight.load(graph)(cells(), imgsz=96)
    blobs = list(tmp_path.glob("compiled/*/*.blob"))
    assert blobs
    for blob in blobs:
        blob.write_bytes(blob.read_bytes()[: blob.stat().st_size // 2])
    assert len(boxsight.load(graph)(cells((1, 1, RED)), imgsz=96)) == 1
