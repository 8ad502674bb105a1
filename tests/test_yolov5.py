import os
import zipfile
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pytest
import torch
from checkpoints import SPP, Conv, Focus, GhostConv, Segment, save_checkpoint, seeded_network
from pictures import noise

import boxsight
from boxsight import ModelError
from boxsight.hub.locate import locate

IMAGE = torch.tensor(noise(96, 160))
VARIANTS = {
    "current": lambda: seeded_network(),
    "before v6": lambda: seeded_network(Focus(8), SPP(12)),
    "odd stem": lambda: seeded_network(Conv(3, 8, 3, 2), SPP(12, (3, 5, 7))),
    "one class": lambda: seeded_network(names=["only"]),
}


@torch.no_grad()
def assert_matches_reference(candidates, network, image):
    """The candidates are real pairs, and every pair that beats their ceiling is among them."""
    boxes, scores, labels, ceiling = (torch.as_tensor(field) for field in candidates)
    all_boxes, all_scores = network(torch.as_tensor(image))
    distance, rows = (boxes[:, None] - all_boxes).abs().amax(2).min(1)
    assert distance.max() < 0.01
    torch.testing.assert_close(scores, all_scores[rows, labels], atol=1e-5, rtol=0)
    required = (all_scores > ceiling + 1e-5).nonzero().tolist()
    assert set(map(tuple, required)) <= set(zip(rows.tolist(), labels.tolist(), strict=True))
    return len(required)


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_the_sparse_head_equals_the_dense_one(tmp_path, variant):
    network = VARIANTS[variant]()
    detector, _ = boxsight.load_torch(save_checkpoint(tmp_path / "a.pt", network))
    for k in (1, 50, 400, 10**6):
        candidates = [field[0] for field in detector(IMAGE[None], k)[:4]]
        certain = assert_matches_reference(candidates, network, IMAGE)
        assert len(candidates[0]) == min(k, network(IMAGE)[1].numel())
    assert certain > 0


def test_the_export_runs_in_onnx_runtime_at_any_batch_and_size(tmp_path):
    import onnxruntime

    network = seeded_network()
    path = save_checkpoint(tmp_path / "a.pt", network)
    model = boxsight.load(path, "fp32")
    graph = locate(path).graph()
    assert os.fsencode(boxsight.__path__[0]) not in graph.read_bytes()
    session = onnxruntime.InferenceSession(graph)
    for batch, height, width, k in [(3, 96, 160, 70), (1, 224, 32, 10**5)]:
        images = np.stack([noise(height, width, seed) for seed in range(batch)])
        outputs = session.run(None, {"images": images, "k": np.array(k)})
        for index, image in enumerate(images):
            assert_matches_reference([output[index] for output in outputs], network, image)

    # OpenVINO and the host's selection, against the reference and torchvision's NMS.
    from torchvision.ops import batched_nms, clip_boxes_to_image

    with torch.no_grad():
        boxes, scores = network(IMAGE)
    scores, labels = scores.max(1)
    kept = batched_nms(boxes, scores, labels, 0.45)
    kept = kept[scores[kept] > 0.3]
    found = model(IMAGE.numpy(), imgsz=160, conf=0.3)
    assert len(found) > 20
    assert found.labels.tolist() == labels[kept].tolist()
    np.testing.assert_allclose(found.boxes, clip_boxes_to_image(boxes[kept], (96, 160)), atol=0.01)


def test_ema_names_and_foreign_objects(tmp_path):
    averaged = seeded_network(names={2: "c", 0: "猫", 1: 7}, seed=1)
    extras = [PureWindowsPath("C:/a"), PurePosixPath("/a"), np.float64(0.5), np.array([0.3])]
    path = save_checkpoint(tmp_path / "a.pt", seeded_network(), ema=averaged, opt=extras)
    detector, card = boxsight.load_torch(path)
    assert card.class_names == ("猫", "7", "c")
    assert torch.equal(detector.model[0].conv.weight, averaged.model[0].conv.weight)


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_nothing_in_the_file_runs(tmp_path):
    marker = tmp_path / "ran"
    path = save_checkpoint(tmp_path / "a.pt", seeded_network(), x=Call(open, str(marker), "w"))
    assert boxsight.load_torch(path)[1].class_names == ("a", "b", "c")
    save_checkpoint(path, seeded_network(), x=Call(os.mkdir, str(marker)))
    with pytest.raises(ModelError, match="without running code"):
        boxsight.load_torch(path)
    assert not marker.exists()


def diverged():
    network = seeded_network()
    network.model[1].conv.weight.data[0] = torch.nan
    return network


def flip_a_weight(path):
    with zipfile.ZipFile(save_checkpoint(path, seeded_network())) as archive:
        weights = max(map(archive.read, (n for n in archive.namelist() if "/data/" in n)), key=len)
    path.write_bytes(path.read_bytes().replace(weights, weights[::-1]))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda p: p.write_text("<html>"), "not a PyTorch checkpoint"),
        (lambda p: p.write_bytes(save_checkpoint(p, seeded_network()).read_bytes()[:9000]), "cut"),
        (flip_a_weight, "damaged"),
        (lambda p: zipfile.ZipFile(p, "w").close(), "cannot be converted"),
        (lambda p: torch.save({"weight": torch.ones(2)}, p), "not a YOLOv5 checkpoint"),
        (lambda p: save_checkpoint(p, seeded_network(), "ultralytics.nn"), "ultralytics package"),
        (lambda p: save_checkpoint(p, seeded_network(pyramid=GhostConv(12, 12))), "GhostConv"),
        (lambda p: save_checkpoint(p, seeded_network(head=Segment)), "Segment"),
        (lambda p: save_checkpoint(p, diverged()), "NaN"),
    ],
)
def test_bad_checkpoints_get_one_clear_line(tmp_path, write, message):
    write(tmp_path / "bad.pt")
    with pytest.raises(ModelError, match=f"bad.pt: .*{message}") as caught:
        boxsight.load(tmp_path / "bad.pt")
    assert "\n" not in str(caught.value)
