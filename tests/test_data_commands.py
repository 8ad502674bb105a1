import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from labelled import EXPECTED, FORMATS, boxes_of, edit, snapshot, write
from pictures import noise, save

from boxsight import read_dataset, read_image, split_dataset, write_dataset
from boxsight.geometry import kmeans_anchors


def photograph(seed):
    """Smooth, as photographs are, so that a resized copy still looks the same."""
    return cv2.resize(noise(6, 8, seed), (160, 120), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("target", ["coco", "yolo", "voc"])
def test_converting_keeps_the_boxes_the_names_and_the_splits(cli, source, target):
    root = FORMATS[source](Path("in"))
    assert cli("data", "convert", root, "--to", target, "--output", "out")[0] == 0
    before, after = read_dataset(root), read_dataset("out")
    assert (after.format, boxes_of(after)) == (target, EXPECTED)
    assert (after.class_names, list(after.splits)) == (before.class_names, list(before.splits))
    assert next(Path("out").rglob("a.jpg")).read_bytes() == next(root.rglob("a.jpg")).read_bytes()


def test_what_a_format_cannot_hold_is_reported(cli):
    root = FORMATS["coco"](Path("in"))
    document = json.loads((root / "labels.json").read_text())
    first, second, third = document["annotations"]
    first["iscrowd"], second["difficult"], third["keypoints"] = 1, 1, [6, 9, 2, 0, 0, 0]
    document["categories"][1] |= {"keypoints": ["left_ear", "right_ear"], "skeleton": [[1, 2]]}
    write(root / "labels.json", json.dumps(document))
    said = {}
    for target in ("coco", "yolo", "voc"):
        said[target] = "\n".join(
            cli("data", "convert", root, "--to", target, "--output", target)[2]
        )
    assert not said["coco"]
    assert all(word in said["yolo"] for word in ("1 crowd", "1 difficult", "skeleton", "image ids"))
    assert "keypoints" in said["voc"]

    original, coco, yolo, voc = map(read_dataset, (root, "coco", "yolo", "voc"))
    assert (coco["all"].ids, coco["all"].class_ids) == ([77, 0, 5], (1, 3))
    assert coco.keypoints == original.keypoints
    assert yolo.keypoints.flip == (1, 0)
    for dataset in (coco, yolo):
        assert dataset["all"][1].objects.keypoints.tolist() == [[[6, 9, 2], [0, 0, 0]]]
    for table in (coco["all"].table, voc["all"].table):
        assert (table.crowd.tolist(), table.difficult.tolist()) == ([1, 0, 0], [0, 1, 0])


@pytest.mark.parametrize("target", ["coco", "yolo", "voc"])
def test_equal_file_names_keep_their_own_labels(tmp_path, target):
    for at, folder in enumerate(["train/x", "train/y", "val"]):
        save(tmp_path / "in/images" / folder / "1.jpg", noise(seed=at))
        write(tmp_path / "in/labels" / folder / "1.txt", f"{at} 0.5 0.5 0.5 0.5")

    def by_content(dataset):
        samples = ((name, sample) for name, split in dataset.splits.items() for sample in split)
        return {s.path.read_bytes(): (name, s.path.name, list(s.objects)) for name, s in samples}

    write_dataset(original := read_dataset(tmp_path / "in"), tmp_path / "out", target)
    assert by_content(read_dataset(tmp_path / "out")) == by_content(original)
    assert len(by_content(original)) == 3


@pytest.mark.parametrize("name", ["aquarium", "bccd", "coco462", "tiger-pose"])
def test_real_datasets_there_and_back(real_data, tmp_path, name):
    original = read_dataset(real_data / name)
    write_dataset(original, tmp_path / "there", "voc" if original.format == "coco" else "coco")
    write_dataset(read_dataset(tmp_path / "there"), tmp_path / "back", original.format)
    back = read_dataset(tmp_path / "back")
    assert back.class_names == original.class_names
    assert boxes_of(back) == boxes_of(original)
    for split in original.splits.values():
        np.testing.assert_allclose(back[split.name].table.crowd.sum(), split.table.crowd.sum())
        if original.keypoints:
            np.testing.assert_allclose(back[split.name].table.keypoints, split.table.keypoints)


@pytest.mark.parametrize(
    ("output", "message"), [("in/new", "inside the dataset"), (".", "not empty")]
)
def test_nothing_is_written_over_or_into_the_users_data(cli, output, message):
    before = snapshot(FORMATS["yolo"](Path("in")))
    for command in (["convert", "--to", "coco"], ["split"]):
        status, _, (error,) = cli("data", *command, "--data", "in", "--output", output)
        assert status == 1
        assert message in error
    assert snapshot(Path("in")) == before


def test_check_finds_each_kind_of_trouble(cli):
    for name in ("train/a", "train/b", "train/c", "val/d"):
        save(Path(f"in/images/{name}.jpg"), photograph(ord(name[-1])))
        write(Path(f"in/labels/{name}.txt"), "0 0.5 0.5 0.4 0.4\n")
    write(Path("in/classes.txt"), "$a$ 猫\n")
    assert "No problems found" in cli("data", "check", "in")[1]

    shutil.copy("in/images/train/a.jpg", "in/images/train/a copy.jpg")
    save(Path("in/images/val/b small.png"), cv2.resize(photograph(ord("b")), (120, 90)))
    different = photograph(ord("c"))
    different[50:60, 50:60] = 255 * (
        different[55, 55] < 128
    )  # the same scene, and one small object
    save(Path("in/images/val/c later.jpg"), different)
    cut = save(Path("in/images/train/cut.jpg"), noise())
    cut.write_bytes(cut.read_bytes()[:1500])
    write(Path("in/labels/val/gone.txt"), "0 0.5 0.5 0.4 0.4\n")
    edit(Path("in"), "labels/val/d.txt", lambda text: text + "0 0.5 0.5 0 0\n0 1.3 0.5 0.1 0.1\n")
    before = snapshot(Path("in"))
    status, out, errors = cli("data", "check", "in")
    assert status == 1
    assert "Box sizes: median 64x48 px" in out
    findings = json.loads(Path("runs/check/exp2/check.json").read_text())["findings"]
    kinds = [
        "unreadable_image",
        "leaked",
        "duplicate_image",
        "empty_box",
        "stray_box",
        "orphan_labels",
    ]
    assert {kind: found["count"] for kind, found in findings.items()} == dict.fromkeys(kinds, 1)
    assert len(errors) == len(kinds)
    for picture in ("overview.png", "labels_train.jpg", "labels_val.jpg"):
        assert read_image(Path("runs/check/exp2", picture)).std() > 10
    assert snapshot(Path("in")) == before


def test_splits_are_seeded_and_balanced_and_keep_copies_together(cli):
    for number in range(120):
        save(Path(f"in/{number}.jpg"), photograph(number % 100))  # the last twenty are copies
        rare = "1 0.2 0.2 0.2 0.2\n" * (30 <= number < 40)
        write(Path(f"in/{number}.txt"), "0 0.5 0.5 0.4 0.4\n" + rare)
    assert cli("data", "split", "in", "--output", "out", "--ratios", 6, 2, 2, "--seed", 1)[0] == 0
    dealt = read_dataset("out")
    assert [split.counts()[1] for split in dealt.splits.values()] == [6, 2, 2]
    np.testing.assert_allclose(list(map(len, dealt.splits.values())), [72, 24, 24], atol=2)
    homes = {number: name for name, split in dealt.splits.items() for number in split.ids}
    assert len(homes) == 120
    assert all(homes[number] == homes[number + 100] for number in range(20))
    again, other = (
        split_dataset(read_dataset("in"), (6, 2, 2), seed)["val"].ids for seed in (1, 2)
    )
    assert again == dealt["val"].ids != other


def test_a_tiny_dataset_fills_every_split(tmp_path):
    dealt = split_dataset(read_dataset(FORMATS["voc"](tmp_path)))
    assert list(map(len, dealt.splits.values())) == [1, 1, 1]


def test_kmeans_finds_planted_shapes():
    planted = np.array([[10, 12], [60, 20], [30, 90], [200, 180]])
    shapes = planted.repeat(200, 0) * np.random.default_rng(0).lognormal(0, 0.05, (800, 2))
    anchors = kmeans_anchors(shapes, 4)
    np.testing.assert_allclose(anchors.shapes, planted, rtol=0.03)
    assert 0.88 < anchors.mean_iou < 0.96


def test_the_anchors_command(cli):
    FORMATS["yolo"](Path("in"))
    status, out, _ = cli("data", "anchors", "in", "--count", 3, "--img", 200)
    assert status == 0
    assert "81x60,40x144,80x80" in out
    assert Path("runs/anchors/exp/anchors.png").exists()
    assert "from 3 different shapes" in cli("data", "anchors", "in")[2][0]
