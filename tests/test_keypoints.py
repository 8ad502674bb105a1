"""Learning keypoints, writing them, and scoring them."""

import contextlib
import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from labelled import write
from pictures import save
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from trained import TINY

import boxsight
from boxsight import Objects
from boxsight.data.pictures import contact_sheet
from boxsight.detectors.families import FAMILIES
from boxsight.evaluation.classes import match_keypoints
from boxsight.objects import KeypointLayout
from boxsight.ops import Targets
from boxsight.training.job import prepare
from boxsight.training.loader import Loader
from boxsight.training.options import Options, Resources

NAMES = ["left_eye", "right_eye", "=tail"]


def write_coco(folder, images, annotations, names=NAMES):
    category = {"id": 7, "name": "face", "keypoints": names, "skeleton": [[1, 2]]}
    listed = [
        {"id": n, "file_name": f"{n}.png", "width": 256, "height": 160}
        for n in range(1, 1 + len(images))
    ]
    for entry, pixels in zip(listed, images, strict=True):
        save(folder / entry["file_name"], pixels)
    for number, one in enumerate(annotations, 1):
        one |= {"id": number, "category_id": 7, "area": 0.6 * one["bbox"][2] * one["bbox"][3]}
        one |= {"num_keypoints": int(np.count_nonzero(one["keypoints"][2::3]))}
    path = folder / "labels.json"
    path.write_text(
        json.dumps({"images": listed, "categories": [category], "annotations": annotations})
    )
    return path


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    """Light boxes, each with two eyes in the same places and a tail that has no label."""
    random, images, annotations = np.random.default_rng(0), [], []
    for number in range(1, 41):
        (x, y), side = random.integers(5, [170, 75]).tolist(), int(random.integers(50, 80))
        pixels = np.full((160, 256, 3), 30, np.uint8)
        pixels[y : y + side, x : x + side] = 220
        points = [x + 0.75 * side, y + 0.3 * side, 2, x + 0.25 * side, y + 0.3 * side, 1, 0, 0, 0]
        images.append(pixels)
        annotations.append(
            {"image_id": number, "bbox": [x, y, side, side], "keypoints": points, "iscrowd": 0}
        )
    return write_coco(tmp_path_factory.mktemp("faces"), images, annotations)


@pytest.fixture(scope="module")
def run(faces, tmp_path_factory):
    return boxsight.train(
        faces, **TINY, epochs=30, patience=0, project=tmp_path_factory.mktemp("runs")
    )


def test_the_default_family_learns_them_unasked(run):
    metrics = json.loads((run.folder / "metrics.json").read_text())
    assert metrics["keypoint_ap50"] > 0.9 and metrics["keypoint_ap"] == run.evaluation.keypoint_ap
    assert (
        "points_loss,visible_loss,ap,ap50,keypoint_ap," in (run.folder / "results.csv").read_text()
    )
    assert boxsight.load_torch(run.weights)[1].keypoints.flip == (1, 0, 2)


def test_every_output_has_them(run, faces, cli):
    image = faces.parent / "1.png"
    truth = boxsight.read_dataset(faces)["all"][0].objects.keypoints[0]
    found = boxsight.load(run.onnx)(image, max_det=1, conf=0.1)
    (points,) = found.keypoints
    np.testing.assert_allclose(points[:2, :2], truth[:2, :2], atol=8)
    assert (points[:, 2] > 0.5).tolist() == [True, True, False]
    between = points[:2, 1::-1].mean(0).round().astype(int)
    assert found.draw()[*between].tolist() != [220] * 3  # the skeleton's line

    flags = ["--max-det", "1", "--conf", "0.1", "--save-txt", "--save-conf", "--save-csv"]
    assert cli("detect", image, "--model", run.onnx, *flags)[0] == 0
    folder = Path("runs/detect/exp")
    (record,) = json.loads((folder / "detections.jsonl").read_text())["objects"]
    np.testing.assert_allclose(record["keypoints"], points, atol=0.01)
    row = np.loadtxt(folder / "labels/1.txt")
    np.testing.assert_allclose(row[5:-1].reshape(3, 3) * [256, 160, 1], points, atol=0.01)
    header, cells = csv.reader((folder / "predictions.csv").read_text().splitlines())
    assert header[3:6] == ["left_eye x", "left_eye y", "left_eye p"] and header[9] == "'=tail x"
    np.testing.assert_allclose(np.array(cells[3:], float), points.ravel(), atol=0.01)
    assert boxsight.load(run.onnx)(image, conf=1).keypoints.shape == (0, 3, 3)


def test_a_contact_sheet_shows_the_points_of_a_large_photograph(tmp_path):
    save(tmp_path / "images/a.png", np.zeros((2400, 2400, 3), np.uint8))
    write(tmp_path / "labels/a.txt", "0 0.5 0.5 0.9 0.9 0.5 0.5 2\n")
    write(tmp_path / "data.yaml", "train: images\nnames: [a]\nkpt_shape: [1, 3]\n")
    assert contact_sheet(boxsight.read_dataset(tmp_path)["train"])[238:248, 238:248].any()


def test_saved_predictions_score_the_same(run, faces, cli):
    status, out, _ = cli("val", faces, "--model", run.onnx, "--save-json")
    assert status == 0 and "keypoint AP" in out
    again = boxsight.evaluate("runs/val/exp/predictions.json", faces)
    assert (
        again.keypoint_ap
        == json.loads(Path("runs/val/exp/metrics.json").read_text())["keypoint_ap"]
    )


def test_other_families_say_that_they_learn_boxes_alone(faces, run, demo):
    def start(data, model, **settings):
        notes = []
        return prepare(
            boxsight.read_dataset(data), None, Options(model, **settings), notes.append
        ), notes

    job, notes = start(faces, "ssd", backbone="test_resnet", scratch=True)
    assert any("boxes alone" in note for note in notes) and job.card.keypoints is None
    assert Loader(job, Resources()).batches.make(0, job.plan.recipe).objects[0].keypoints is None
    job, notes = start(demo, run.weights)
    assert job.detector.keypoint_head is None and any("loses its own" in note for note in notes)
    kept = start(faces, run.weights)[0].detector.keypoint_head.state_dict()
    torch.testing.assert_close(kept, boxsight.load_torch(run.weights)[0].keypoint_head.state_dict())


@pytest.mark.parametrize(("family", "depth"), [("sight", {"depth": 1}), ("centernet", {})])
@pytest.mark.parametrize("count", [1, 40])
def test_one_batch_can_be_fitted(family, depth, count):
    torch.manual_seed(0)
    detector = FAMILIES[family]("test_resnet", 16, points=count, **depth).train()
    images = torch.zeros(2, 64, 64, 3, dtype=torch.uint8)
    images[0, 10:50, 8:40] = 255
    points = np.c_[np.random.default_rng(0).uniform(10, 40, (count, 2)), np.arange(count) % 3 + 1]
    points[2::3] = 0
    nothing = Objects([], [], keypoints=np.zeros((0, count, 3)))
    targets = Targets.of([Objects([[8, 10, 40, 50]], [0], keypoints=[points]), nothing])
    assert all(
        loss.isfinite() for loss in detector.loss(images, Targets.of([nothing] * 2)).values()
    )
    optimiser = torch.optim.Adam(detector.parameters())
    for step in range(150):
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / 150)
        optimiser.zero_grad()
        sum(detector.loss(images, targets).values()).backward()
        optimiser.step()
    found, there = detector(images, 5).keypoints[0, 0].detach().numpy(), points[:, 2] > 0
    np.testing.assert_allclose(found[there, :2], points[there, :2], atol=1.5)
    assert np.array_equal(found[:, 2] > 0.5, there)


@pytest.mark.parametrize("count", [1, 12, 17])
@pytest.mark.parametrize("boxes", [True, False])
def test_the_figures_are_pycocotools(tmp_path, count, boxes):
    random, annotations, results = np.random.default_rng(count), [], []
    for _ in range(60):
        image, (x, y), side = (
            int(random.integers(1, 5)),
            random.uniform(1, 60, 2),
            random.uniform(20, 90),
        )
        places = np.array([x, y]) + random.uniform(0, side, (count, 2))
        flags = random.integers(0, 3, (count, 1)) * (random.random() > 0.1)
        shared = {"image_id": image, "bbox": [x, y, side, side]}
        labelled = (np.c_[places, flags] * (flags > 0)).ravel().tolist()
        annotations.append(shared | {"keypoints": labelled, "iscrowd": int(random.random() < 0.1)})
        for _ in range(random.integers(0, 4)):
            guess = np.c_[
                places + random.normal(0, random.uniform(0, side / 9), places.shape), flags
            ]
            results.append(
                (shared if boxes else {"image_id": image})
                | {
                    "category_id": 7,
                    "keypoints": guess.ravel().tolist(),
                    "score": round(random.random(), 1),
                }
            )
    blank = [np.zeros((160, 256, 3), np.uint8)] * 5
    path = write_coco(tmp_path, blank, annotations, [f"p{n}" for n in range(max(count, 2))][:count])
    metrics = boxsight.evaluate(results, path).to_dict()
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(path)
        truth.dataset["info"] = {}
        oracle = COCOeval(truth, truth.loadRes(results), "keypoints")
        if count != 17:
            oracle.params.kpt_oks_sigmas = np.array(metrics["keypoint_sigmas"])
        oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    ours = [metrics[f"keypoint_{name}"] for name in ("ap", "ap50", "ap75")]
    assert 0.05 < ours[0] < 0.95 and ours == pytest.approx(oracle.stats[:3], abs=1e-9)


@pytest.mark.parametrize("points", [[1, 2, 1], [1, 2], "none", [[1, 2], [3]]])
def test_results_with_other_points_are_scored_on_their_boxes(faces, points):
    result = {
        "image_id": 1,
        "category_id": 7,
        "score": 1,
        "bbox": [0, 0, 9, 9],
        "keypoints": points,
    }
    evaluation = boxsight.evaluate([result], faces)
    assert evaluation.keypoint_ap is None and "not scored" in evaluation.notes[0]


def test_a_run_is_not_resumed_on_moved_points(run, faces):
    dataset = boxsight.read_dataset(faces)
    dataset["all"].table.keypoints[0, 0, 0] += 1
    with pytest.raises(boxsight.TrainingError, match="have changed"):
        boxsight.train(dataset, resume=run.folder)


def test_points_are_matched_by_name_or_else_by_place():
    model = KeypointLayout(("nose", "left_eye"))
    assert match_keypoints(model, KeypointLayout(("Left Eye", "nose"))) == ([1, 0], [])
    assert match_keypoints(model, KeypointLayout(("0", "1"))) == ([0, 1], [])
    order, (note,) = match_keypoints(model, KeypointLayout(("nose",)))
    assert order is None and "not scored" in note
    assert "by place" in match_keypoints(model, KeypointLayout(("left_eye", "tail")))[1][0]
