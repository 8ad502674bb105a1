import contextlib
import copy
import io
import json
from pathlib import Path

import numpy as np
import pytest
from labelled import FORMATS, edit, write
from pictures import BLUE, GREEN, RED, cells, save
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxsight import DatasetError, evaluate
from boxsight.evaluation.costs import average_precision
from boxsight.evaluation.verdicts import Verdict


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def truth_file(annotations, images=(1, 2), categories=(1, 2)):
    """Annotations are image, category, box, and optionally a dictionary of further keys."""
    document = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 400, "height": 300} for i in images],
        "categories": [{"id": number, "name": f"class {number}"} for number in categories],
        "annotations": [
            {"id": at, "image_id": image, "category_id": category, "bbox": box, "iscrowd": 0}
            | {"area": box[2] * box[3], **(more[0] if more else {})}
            for at, (image, category, box, *more) in enumerate(annotations)
        ],
    }
    return write(Path("truth.json"), json.dumps(document))


def results(*rows):
    return [dict(zip(("image_id", "category_id", "bbox", "score"), r, strict=True)) for r in rows]


def assert_equals_pycocotools(evaluation, truth_path, found):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, **json.loads(truth_path.read_text())}
        for number, annotation in enumerate(truth.dataset["annotations"], 1):
            annotation["id"] = number  # it cannot match an annotation whose id is 0
        truth.createIndex()
        oracle = COCOeval(truth, truth.loadRes(copy.deepcopy(found)), "bbox")
        oracle.evaluate()
        oracle.accumulate()
        oracle.summarize()
    ours = [-1 if value is None else value for value in evaluation.figures.values()]
    np.testing.assert_allclose(ours, oracle.stats, atol=1e-6, rtol=0)


@pytest.mark.parametrize("seed", range(30))
def test_the_twelve_figures_equal_pycocotools(seed):
    random = np.random.default_rng(seed)
    images, categories = random.permutation(50)[:6].tolist(), [7, 0, 3, 90]
    places = seed % 3  # coarse numbers give tied scores, and IoUs that equal a threshold

    def box():  # some spill over the edge
        return [
            *random.uniform(-5, 300, 2).round(places),
            *random.choice([8, 32, 60, 96, 130], 2) * 1.0,
        ]

    annotations, found = [], []
    for _ in range(40):
        image, category, true = (
            int(random.choice(images[1:])),
            int(random.choice(categories[:3])),
            box(),
        )
        more = {
            "iscrowd": int(random.random() < 0.1),
            "area": true[2] * true[3] * random.choice([1, 0.6]),
        }
        annotations += [(image, category, true, more)] * random.choice([1, 1, 1, 2])
        for _ in range(random.integers(4)):
            near = np.abs(true + random.normal(0, true[2] / 12, 4)).round(places).tolist()
            found.append((image, int(random.choice([category, *categories])), near))
        share = random.choice([0.5, 0.6, 0.75, 2]) * (1 + random.choice([0, 1e-16, 3e-16]))
        found.append((image, category, [*true[:2], true[2] * share, true[3]]))
    found += [(images[1], 7, box()) for _ in range(120)] + [(images[0], 3, box())]
    found = results(*((*row, round(random.random(), 1 + places)) for row in found))
    path = truth_file(annotations, images, categories)
    evaluation = evaluate(found, path)
    assert_equals_pycocotools(evaluation, path, found)

    # The analysis has a matcher of its own, which must agree with COCO's.
    table, kinds = evaluation.predictions, evaluation.verdicts.kinds
    by_score = np.lexsort((np.array(images)[table.images], -table.scores))
    for label in (1, 2):  # class 0 is past COCO's limit of 100 in an image
        rows = [r for r in by_score if table.labels[r] == label and kinds[r] != Verdict.IGNORED]
        own = average_precision(kinds[rows] == Verdict.RIGHT, evaluation.classes[label].objects)
        assert own == pytest.approx(evaluation.classes[label].ap50)


TEN = [(1, 1, [30 * at, 0, 20, 20]) for at in range(10)]
BOX = [10, 10, 50, 50]


@pytest.mark.parametrize(
    ("annotations", "found", "ap"),
    [
        (TEN, [(*TEN[0], 0.9)], 0.109),
        (TEN, [(*row, 0.9) for row in TEN], 1),  # the ids start at 0
        (TEN, [], 0),
        ([(1, 1, BOX)], [(1, 1, BOX, 0.5), (2, 1, BOX, 0.9)], 0.5),
    ],
)
def test_known_scores(annotations, found, ap):
    evaluation = evaluate(results(*found), truth_file(annotations))
    assert evaluation.ap == pytest.approx(ap, abs=5e-4)
    assert json.loads(json.dumps(evaluation.to_dict(), allow_nan=False))["ap"] == evaluation.ap


def test_difficult_objects_are_ignored_as_voc_ignores_them():
    path = truth_file([(1, 1, BOX), (2, 1, BOX, {"difficult": 1})])
    right, on_difficult, part = (1, 1, BOX, 0.5), (2, 1, BOX, 0.9), (2, 1, [20, 20, 9, 9], 0.9)
    for found, ap in [([right], 1), ([right, on_difficult, on_difficult], 1), ([right, part], 0.5)]:
        assert evaluate(results(*found), path).ap == pytest.approx(ap)


@pytest.mark.parametrize(
    ("kind", "found", "cost"),
    [
        ("wrong_class", [(2, 2, BOX, 0.8)], 0.5),
        ("poor_box", [(2, 1, [30, 30, 50, 50], 0.8)], 0.5),
        ("duplicate", [(1, 1, BOX, 0.85), (2, 1, BOX, 0.8)], 1 / 6),
        ("background", [(1, 1, [200, 200, 50, 50], 0.85), (2, 1, BOX, 0.8)], 1 / 6),
        ("missed", [], 0.5),
    ],
)
def test_each_kind_of_error_gets_its_own_cost(kind, found, cost):
    path = truth_file([(1, 1, BOX), (2, 1, BOX)])
    costs = evaluate(results((1, 1, BOX, 0.9), *found), path).costs
    assert costs == pytest.approx(dict.fromkeys(costs, 0) | {kind: cost}, abs=0.006)


def test_the_recommended_threshold_parts_right_from_wrong():
    path = truth_file([(1, 1, BOX), (1, 2, BOX)])
    found = results((1, 1, BOX, 0.9), (2, 1, BOX, 0.7), (1, 2, BOX, 0.4), (2, 2, BOX, 0.2))
    evaluation = evaluate(found, path)
    assert [one.best for one in evaluation.classes] == [(0.8, 1, 1, 1), (0.3, 1, 1, 1)]
    assert evaluation.best == pytest.approx((0.3, 2 / 3, 1, 0.8))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((9, 1, BOX, 0.5), "image_id 9 is not among"),
        ((1, 0, BOX, 0.5), "category_id 0 is not among the dataset's: 1, 2"),
        ((1, 1, [5, 5, -1, 1], 0.5), "is not x, y, width, height"),
        ((1, 1, [5, 5], 0.5), "length 4"),
    ],
)
def test_bad_predictions(row, message):
    lines = map(json.dumps, results((1, 1, BOX, 0.5), row))
    with pytest.raises(DatasetError, match=f"found.json line 2: .*{message}"):
        evaluate(write(Path("found.json"), "[" + ",\n".join(lines) + "]"), truth_file(TEN))


def colour_dataset(names=("Blue", "pink", "red"), ids=(3, 8, 1)):
    """The model finds all but the pink object, and a green one that has no class here."""
    save(Path("d/0001.png"), cells((1, 1, RED), (5, 2, BLUE), (8, 6, GREEN)))
    boxes = [[40, 16, 8, 8], [0, 40, 9, 9], [8, 8, 8, 8]]
    document = {
        "images": [{"id": 77, "file_name": "0001.png", "width": 96, "height": 64}],
        "categories": [{"id": i, "name": name} for i, name in zip(ids, names, strict=True)],
        "annotations": [
            {"image_id": 77, "category_id": i, "bbox": b} for i, b in zip(ids, boxes, strict=True)
        ],
    }
    return write(Path("d/labels.json"), json.dumps(document)).parent


def test_the_val_command(cli, colour_weights):
    flags = ["--data", colour_dataset(), "--img", 96, "--batch-size", 8, "--task", "val", "--half"]
    status, out, warnings = cli("val", "--weights", colour_weights, *flags, "--save-json")
    assert status == 0
    assert "AP 0.667" in out
    assert [line.rpartition(": ")[2] for line in warnings] == ["pink", "green"]
    run = Path("runs/val/exp")
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["ap"], metrics["ap50"]) == pytest.approx((2 / 3, 2 / 3))
    saved = json.loads((run / "predictions.json").read_text())
    best = [(row["image_id"], row["category_id"]) for row in saved if row["score"] > 0.5]
    assert best == [(77, 1), (77, 3)]

    Path("d/0001.png").unlink()  # predictions need no images
    assert cli("val", "d", "--predictions", run / "predictions.json")[::2] == (0, [])
    assert json.loads(Path("runs/val/exp2/metrics.json").read_text())["ap"] == metrics["ap"]


def test_classes_that_cannot_be_matched_by_name(colour_model):
    with pytest.raises(DatasetError, match="no name in common"):
        evaluate(colour_model, colour_dataset(names="abc"))
    assert evaluate(colour_model, "d", imgsz=96, single_cls=True).classes[0].best.recall == 2 / 3
    numbered = evaluate(colour_model, colour_dataset(names="012"), imgsz=96)
    assert "matched by number" in numbered.notes[0]


def test_an_unreadable_image_is_named_and_the_rest_are_scored(cli, colour_weights):
    root = FORMATS["yolo"](Path("d"))
    edit(root, "data.yaml", lambda text: text.replace("dog", "red"))
    (root / "images/b.jpg").write_bytes((root / "images/b.jpg").read_bytes()[:2000])
    status, out, errors = cli("val", root, "--model", colour_weights, "--img", 96)
    assert status == 1
    assert "(2 images)" in out
    assert "b.jpg" in errors[0]
    assert "no test split, only val" in cli("val", root, "--task", "test")[2][0]


@pytest.mark.slow
def test_yolov5n_on_real_photographs(cli, real_data):
    data, weights = real_data / "coco462", real_data / "weights/yolov5n.pt"
    assert cli("val", "--weights", weights, "--data", data, "--iou", 0.65, "--save-json")[0] == 0
    saved = Path("runs/val/exp/predictions.json")
    evaluation = evaluate(saved, data)
    assert evaluation.ap == json.loads(saved.with_name("metrics.json").read_text())["ap"]
    assert evaluation.ap == pytest.approx(0.297, abs=0.003)
    assert_equals_pycocotools(evaluation, data / "instances.json", json.loads(saved.read_text()))
