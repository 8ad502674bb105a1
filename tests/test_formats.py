"""One small dataset in every format, and in the ways that people really save each."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from labelled import EXPECTED, FORMATS, boxes_of, edit, snapshot, write
from pictures import noise, save
from PIL import Image

from boxsight import DatasetError, read_dataset, read_image
from boxsight.data.findings import Kind


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_by_folder_and_from_inside(name, monkeypatch):
    root = FORMATS[name](Path("set[1]"))
    before = snapshot(root)
    for path in root, *before:
        path.chmod(0o555)
    dataset = read_dataset(root)
    assert (dataset.format, boxes_of(dataset)) == (name, EXPECTED)
    assert not list(dataset.findings)
    assert f"{name} labels, 2 classes" in repr(dataset)
    assert snapshot(root) == before
    monkeypatch.chdir(root)
    assert boxes_of(read_dataset(".")) == EXPECTED


LABELS = {"yolo": "labels/*.txt", "csv": "*.csv"}
ROW_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "title": lambda text: "Survey of 2024\n\n" + text,
    "no last line end": lambda text: text.rstrip(),
    "tabs": lambda text: text.replace(",", "\t").replace(" ", "\t"),
    "semicolons": lambda text: text.replace(",", ";").replace(" ", ";"),
    "commas and spaces": lambda text: text.replace(",", " ").replace(" ", ", "),
    "decimal commas": lambda text: (
        text.replace(",", ";").replace(" ", ";").replace(".", ",").replace(",jpg", ".jpg")
    ),
}


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("variant", ROW_VARIANTS)
def test_variants_of_rows(name, variant):
    root = FORMATS[name](Path("d"))
    edit(root, LABELS[name], ROW_VARIANTS[variant])
    assert boxes_of(read_dataset(root)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("coco", "*.json"), ("labelme", "*.json"), ("voc", "*/*.xml"), ("cvat", "*.xml")],
)
@pytest.mark.parametrize("variant", ["crlf", "bom", "blank rows"])
def test_variants_of_documents(name, pattern, variant):
    root = FORMATS[name](Path("d"))
    edit(root, pattern, ROW_VARIANTS[variant])
    assert boxes_of(read_dataset(root)) == EXPECTED


@pytest.mark.parametrize(
    "table",
    [
        "Image Name,LABEL,X,Y,Width,Height\na.jpg,dog,10,20,40.5,30",
        "path,category,x_center,y_center,w,h\nC:\\old\\a.jpg,dog,30.25,35,40.5,30",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,dog,0.1,0.505,0.25,0.625",
        'image,label,bbox\na.jpg,dog,"[10, 20, 40.5, 30]"\nb.jpg,dog,"[30 30 5 5]"',
        "images/a.jpg,10,20,50.5,50,dog\nimages/c.jpg,,,,,",
    ],
)
def test_csv_layouts(table):
    write(FORMATS["csv"](Path("d")) / "labels.csv", table)
    assert boxes_of(read_dataset("d/labels.csv"))["a.jpg"] == [("dog", 10, 20, 50.5, 50)]


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("yolo", "labels/a.txt", "\n0 ", "\n2 ", "a.txt line 2: class 2"),
        ("yolo", "labels/a.txt", "0.3025", "30", "a.txt line 1: .*pixels"),
        ("yolo", "labels/a.txt", "0.3025", "nan", "a.txt line 1: .*not a number"),
        ("yolo", "labels/a.txt", " 0.3025", "", "a.txt line 1: .*four numbers"),
        ("yolo", "data.yaml", "cat]", "cat", r"data.yaml line \d: the YAML is broken"),
        ("yolo", "data.yaml", "names", "nc: 5\nnames", "nc is 5, but there are 2 names"),
        ("coco", "labels.json", '"category_id": 1', '"category_id": 9', r"line \d+: category_id 9"),
        ("coco", "labels.json", "40.5", '"wide"', r"json line \d+: .*bbox"),
        ("coco", "labels.json", "40.5", "40.5.", r"json line \d+: JSON is malformed"),
        ("voc", "Annotations/a.xml", "50.5", "wide", "a.xml line 2: xmax is 'wide'"),
        ("voc", "Annotations/a.xml", "</annotation>", "", r"a.xml line \d: the XML is broken"),
        ("cvat", "labels.xml", 'xtl="10"', "", "xml line 3: xtl is missing"),
        ("labelme", "a.json", '"points"', '"dots"', r"a.json line \d+: .*points"),
        ("csv", "labels.csv", "50.5", "50,5", "csv line 2: it has 7 cells, not 6"),
        ("csv", "labels.csv", "xmax", "other", "no header names an image and a box"),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(name, file, old, new, message):
    edit(FORMATS[name](Path("d")), file, lambda text: text.replace(old, new))
    with pytest.raises(DatasetError, match=message):
        read_dataset("d")


@pytest.mark.parametrize("name", FORMATS)
def test_garbled_labels_give_a_dataset_or_our_error(name):
    root, random = FORMATS[name](Path("d")), np.random.default_rng(0)
    files = [path for path in sorted(root.rglob("*.*")) if path.suffix != ".jpg"]
    for _ in range(150):
        path = random.choice(files)
        clean = path.read_bytes()
        at, junk = random.integers(len(clean) + 1), random.choice([*b'-09e.,"[]{}<>:\n \0\xff'])
        path.write_bytes(clean[:at] + bytes([junk]) + clean[at + random.integers(3) :])
        try:
            assert all(np.isfinite(s.table.boxes).all() for s in read_dataset(root).splits.values())
        except DatasetError as error:
            assert str(error).startswith("d")
        path.write_bytes(clean)


def test_labels_where_the_reader_does_not_look():
    root = FORMATS["yolo"](Path("d"))
    (root / "labels").rename(root / "tags")
    with pytest.raises(DatasetError, match=r"no labels were found.*looked in d.labels"):
        read_dataset(root)


def test_edits_are_seen_and_code_is_not_run():
    root = FORMATS["yolo"](Path("d"))
    read_dataset(root)
    write(root / "data.yaml", "val: /old/machine/images\nnames: [no, 007]\ndownload: touch ran\n")
    write(root / "labels/c.txt", "0 0.5 0.5 1 1")
    assert boxes_of(read_dataset(root))["c.jpg"] == [("no", 0, 0, 100, 80)]
    assert read_dataset(root).class_names == ("no", "007")
    assert not Path("ran").exists()


def test_xml_entities_read_no_files():
    root = FORMATS["voc"](Path("d"))
    secret = write(Path("secret.txt"), "private").absolute().as_uri()
    header = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{secret}">]>\n'
    edit(root, "Annotations/a.xml", lambda text: header + text.replace("dog", "dog&x;"))
    assert read_dataset(root).class_names == ("cat", "dog")


def test_boxes_are_mended_and_counted():
    root = FORMATS["csv"](Path("d"))
    rows = ["9,9,9,20", "200,0,210,9", "90,70,104,80", "30,30,5,5", "5,5,30,30"]
    edit(root, "*.csv", lambda text: text + "".join(f"c.jpg,cat,{row}\n" for row in rows))
    dataset = read_dataset(root)
    assert boxes_of(dataset)["c.jpg"] == [("cat", 5, 5, 30, 30), ("cat", 90, 70, 100, 80)]
    kinds = Kind.EMPTY_BOX, Kind.STRAY_BOX, Kind.CLIPPED_BOX, Kind.REPEATED_BOX
    assert dataset.findings.counts == dict.fromkeys(kinds, 1)


def test_a_size_from_before_rotation_is_named_and_not_misplaced():
    root, exif = FORMATS["coco"](Path("d")), Image.Exif()
    exif[0x0112] = 6
    save(root / "images/a.jpg", noise(80, 100), exif=exif)
    dataset = read_dataset(root)
    assert "a.jpg is 80x100, not 100x80" in dataset.findings.describe(Kind.SIDEWAYS)
    assert "a.jpg" not in boxes_of(dataset)


def test_slips_of_letter_case():
    edit(FORMATS["csv"](Path("d")), "*.csv", lambda text: text.replace("b.jpg,dog", "B.JPG,DOG"))
    assert boxes_of(read_dataset("d")) == EXPECTED
    assert read_dataset("d").findings.places[Kind.RESPELT_CLASS] == ["DOG as dog"]
    edit(
        FORMATS["yolo"](Path("e")),
        "*.yaml",
        lambda text: text.replace("val: images", "Val: IMAGES"),
    )
    assert boxes_of(read_dataset("e")) == EXPECTED


def test_several_sets_of_labels():
    root = FORMATS["coco"](FORMATS["csv"](Path("d")))
    assert "csv" in read_dataset(root).findings.describe(Kind.OTHER_LABELS)
    assert read_dataset(root, "csv").format == "csv"
    shutil.copy(root / "labels.json", root / "labels_v2.json")
    with pytest.raises(DatasetError, match="more than one file labels it"):
        read_dataset(root)


def test_other_shapes_give_the_box_around_them():
    shapes = """<box label="cat" xtl="40" ytl="30" xbr="60" ybr="40" rotation="90"/>
        <ellipse label="dog" cx="50" cy="40" rx="20" ry="10"/><points label="dog" points="1,1"/>"""
    root = FORMATS["cvat"](Path("d"))
    edit(root, "*.xml", lambda text: text.replace('"c.jpg">', f'"c.jpg">{shapes}'))
    dataset = read_dataset(root)
    assert boxes_of(dataset)["c.jpg"] == [("cat", 45, 25, 55, 45), ("dog", 30, 30, 70, 50)]
    assert dataset.findings.counts == {Kind.NOT_A_BOX: 1}


def test_all_the_cases(real_data):
    spec = importlib.util.spec_from_file_location("cases", real_data.parent / "cases/make_cases.py")
    cases = sys.modules["cases"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(cases)
    assert len(cases.case) == 63
    for build, folder in cases.case:
        root = Path(build.__name__, folder)
        expected = build(root)
        if "error" in expected:
            with pytest.raises(DatasetError, match=expected["error"].partition(":")[0]):
                read_dataset(root)
            continue
        dataset = read_dataset(root)
        rows = {name: sorted(map(tuple, boxes)) for name, boxes in expected["boxes"].items()}
        assert boxes_of(dataset) == rows, root
        for sample in (sample for split in dataset.splits.values() for sample in split):
            pixels = read_image(sample.path)  # each box is painted on a light ground
            for x1, y1, x2, y2 in sample.objects.boxes.astype(int):
                assert pixels[(y1 + y2) // 2, (x1 + x2) // 2].min() < 180 < pixels.max(), root


def test_eight_forms_of_the_same_boxes(real_data):
    source = real_data / "label-formats/review_object_detection_metrics"
    listed = json.loads((source / "coco_format_v2/instances_v2.json").read_text())["images"]
    for image in listed:
        save(
            Path("blank", image["file_name"]), np.zeros((image["height"], image["width"]), "uint8")
        )
    forms = {}
    for folder in sorted(path for path in source.iterdir() if path.is_dir()):
        for path in folder.rglob("*.*"):
            write(path.relative_to(source), path.read_bytes().decode())
        shutil.copytree("blank", Path(folder.name, "obj_train_data"), dirs_exist_ok=True)
        forms[folder.name] = boxes_of(read_dataset(folder.name))
    assert len(forms) == 8
    assert sum(map(len, forms["pascalvoc_format"].values())) == 273
    assert all(boxes == forms["pascalvoc_format"] for boxes in forms.values())
    assert read_dataset("pascalvoc_format")["all"].table.difficult.sum() == 38
    assert read_dataset("coco_format_v2")["all"].ids[0] == 20180000001


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("coco_dataset/coco_instances", {"train": 1, "val": 2}),
        ("cvat_dataset/for_images/export_project", {"train": 2, "val": 2, "test": 2}),
        ("cvat_dataset/for_images/export_task", "line 53: a shape has no label"),
        ("cvat_dataset/for_video", {"all": 1}),
        ("kaggle_dataset/image_csv_det/ann.csv", {"all": 6}),
        ("kaggle_dataset/image_csv_det/ann2.csv", {"all": 6}),
        ("kaggle_dataset/image_csv_det/ann3.csv", "bbox column could be"),
        *[(f"kaggle_dataset/relaxed_{name}", {"all": 2}) for name in ("coco", "voc1", "voc2")],
        ("kaggle_dataset/relaxed_yolo", {"all": 4}),
        *[(f"roboflow_dataset/{name}", {"train": 2, "val": 2}) for name in ("coco", "voc", "yolo")],
        ("voc_dataset/voc_dataset1", {"all": 2}),
        ("yolo_dataset/annotations", {"all": 2}),
        ("yolo_dataset/labels", {"train": 2, "val": 2}),
        ("yolo_dataset/strict", {"train": 2}),
    ],
)
def test_layouts_that_tools_export(real_data, folder, expected):
    path = real_data / "label-formats/datumaro" / folder
    if isinstance(expected, str):
        with pytest.raises(DatasetError, match=expected):
            read_dataset(path)
    else:
        assert {name: len(s.table) for name, s in read_dataset(path).splits.items()} == expected


def test_a_long_coco_file_with_nested_objects_and_polygons():
    root = FORMATS["coco"](Path("d"))
    document = json.loads((root / "labels.json").read_text())
    extra = {"attributes": [{"note": "},{"}, {"more": 1}], "image_id": "5", "category_id": 3}
    document["annotations"] = [
        {**extra, "segmentation": [[at / 1000, 1, 50, 1, 50, 9]]} for at in range(20_000)
    ]
    write(root / "labels.json", json.dumps(document, indent=1))
    boxes = read_dataset(root)["all"][2].objects.boxes
    np.testing.assert_allclose(boxes, [[at / 1000, 1, 50, 9] for at in range(20_000)], atol=1e-5)
    document["annotations"][-1]["category_id"] = 4
    write(root / "labels.json", text := json.dumps(document, indent=1))
    line = text.count("\n", 0, text.rindex('"attributes"'))
    with pytest.raises(DatasetError, match=f"line {line}: category_id 4"):
        read_dataset(root)
