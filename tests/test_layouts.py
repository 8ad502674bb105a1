"""Folders that could be misread: each gives the right images and classes, or says why not."""

import json
from pathlib import Path

import pytest
from labelled import FORMATS, write
from pictures import noise, save

from boxsight import DatasetError, read_dataset
from boxsight.data.findings import Kind

ROW = "0 0.5 0.5 0.2 0.2"
TABLE = "filename,class,xmin,ymin,xmax,ymax\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names, **texts):
    """Images and YOLO label files by path, and other files' text by a path with `_` for a dot."""
    for path in map(Path, names):
        save(path, noise()) if path.suffix in (".jpg", ".png") else write(path, ROW)
    for name, text in texts.items():
        write(Path(".".join(name.rsplit("_", 1))), text)


def images(path="."):
    return {name: split.paths for name, split in read_dataset(path).splits.items()}


def coco_file(path, file_name, used=1):
    parent = {"id": 0, "name": "cat", "supercategory": "none"}
    document = {
        "images": [{"id": 1, "file_name": file_name, "width": 64, "height": 48}],
        "categories": [parent, {"id": 1, "name": "cat", "supercategory": "cat"}],
        "annotations": [{"image_id": 1, "category_id": used, "bbox": [1, 1, 9, 9]}],
    }
    write(Path(path), json.dumps(document))


def test_a_new_export_beside_an_old_one():
    make("train/images/old.jpg", "train/labels/old.txt")
    make("new/train/images/new.jpg", "new/train/labels/new.txt")
    write(Path("new/data.yaml"), "train: ../train/images\nnames: [a]")
    assert images("new") == {"train": ["new/train/images/new.jpg"]}


def test_a_moved_dataset():
    make("images/a.jpg", "labels/a.txt", data_yaml="train: /old/training/d/images\nnames: [a]")
    assert images() == {"train": ["images/a.jpg"]}


@pytest.mark.parametrize("val", ["/old/holdout/images", "images/val"])
def test_training_images_are_never_scored_unasked(val):
    make(
        "images/train/a.jpg",
        "labels/train/a.txt",
        data_yaml=f"train: images/train\nval: {val}\nnc: 1",
    )
    Path("images/val").mkdir()
    dataset = read_dataset(".")
    assert dataset.findings.counts == {Kind.MISSING_SPLIT: 1}
    with pytest.raises(DatasetError, match="no val split"):
        dataset.split_to_score(None)


def test_a_missing_image_is_not_replaced_by_a_namesake():
    make("coco/train/1.jpg", "coco/val/2.jpg")
    coco_file("coco/val.json", "1.jpg")
    root = FORMATS["voc"](Path("voc"))
    (root / "JPEGImages/b.jpg").unlink()
    make("voc/SegmentationClass/b.png")
    for folder in ("coco", "voc"):
        assert read_dataset(folder).findings.counts == {Kind.MISSING_IMAGE: 1}


def test_the_official_coco_layout():
    make("train2017/1.jpg", "val2017/2.jpg")
    for task in ("instances", "captions", "person_keypoints"):
        coco_file(f"annotations/{task}_train2017.json", "1.jpg", used=0)
        coco_file(f"annotations/{task}_val2017.json", "2.jpg")
    assert images() == {"train": ["train2017/1.jpg"], "val": ["val2017/2.jpg"]}
    assert images("annotations/instances_val2017.json") == {"val": ["val2017/2.jpg"]}
    assert [split.class_ids for split in read_dataset(".").splits.values()] == [(0, 1), (0, 1)]


def test_a_devkit_of_two_years():
    for year in ("VOC2007", "VOC2012"):
        FORMATS["voc"](Path(year))
        for name, text in {"train": "a", "val": "b", "trainval": "a\nb", "cat_val": "b -1"}.items():
            write(Path(year, f"ImageSets/Main/{name}.txt"), text)
    assert images()["val"] == ["VOC2007/JPEGImages/b.jpg", "VOC2012/JPEGImages/b.jpg"]
    assert images("VOC2007/Annotations/a.xml") == {"all": ["VOC2007/JPEGImages/a.jpg"]}


def test_class_lists():
    make("train/a.jpg", "train/a.txt", "val/b.jpg", "val/b.txt")
    make(coco_names="person", predefined_classes_txt="dog", notes_json='{"categories": []}')
    write(Path("train/classes.txt"), "helmet")
    write(Path("val/classes.txt"), "helmet\nvest")
    assert read_dataset(".").class_names == ("helmet", "vest")
    write(Path("train/classes.txt"), "vest\nhelmet")
    with pytest.raises(DatasetError, match="numbers the classes otherwise"):
        read_dataset(".")


def test_no_set_of_images_vanishes():
    for export in "AB":
        make(f"two/{export}/obj/{export}.jpg", f"two/{export}/obj/{export}.txt")
        write(Path("two", export, "train.txt"), f"data/obj/{export}.jpg")
    assert len(images("two")["train"]) == 2
    make("d/train/a.jpg", "d/train/a.txt", "d/trainval/b.jpg", "d/trainval/b.txt")
    assert len(images("d")["train"]) == 2


def test_one_folders_mislaid_labels():
    make("images/day/a.jpg", "labels/day/a.txt", "images/night/b.jpg")
    make(data_yaml="train: [images/day, images/night]\nnames: [a]")
    assert read_dataset(".").findings.counts == {Kind.UNLABELLED_FOLDER: 1}
    make("labels/nite/b.txt")
    with pytest.raises(DatasetError, match=r"nite/b\.txt: it is not where .* labels/night"):
        read_dataset(".")


def test_tables():
    rows = "a.jpg,cat,1,1,9,9\nimages/a.jpg,cat,2,2,9,9"
    make("images/a.jpg", "images/b.jpg", train_csv=TABLE + rows, test_csv="filename\nb.jpg")
    assert images() == {"train": ["images/a.jpg"]}
    make(train_csv="image_id,w,h,name,type,x,y,width,height\na,64,48,cat,rect,1,2,3,4")
    assert list(read_dataset(".")["train"][0].objects) == [("cat", 0, None, (1, 2, 4, 6))]


def test_photographs_of_masks_are_not_taken_for_segmentation_masks():
    make("masks/a.png", labels_csv=TABLE + "a.png,mask,1,1,9,9")
    assert images() == {"all": ["masks/a.png"]}


def test_loose_images_beside_the_splits_are_reported_as_left_out():
    make("train/a.jpg", "train/a.txt", "banner.png")
    assert images() == {"train": ["train/a.jpg"]}
    assert read_dataset(".").findings.counts == {Kind.UNLISTED_IMAGE: 1}


def test_predictions_do_not_hide_an_image_that_was_left_out(cli):
    make("a.jpg", "a.txt", "b.txt", val_txt="a.jpg\nb.jpg", found_json="[]")
    status, _, errors = cli("val", ".", "--predictions", "found.json")
    assert status == 1
    assert "b.jpg" in errors[0]
