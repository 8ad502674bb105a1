"""Writes one small dataset in each label format."""

import json

from pictures import noise, save

EXPECTED = {
    "a.jpg": [("cat", 10, 20, 50.5, 50), ("dog", 60, 0, 100, 40)],
    "b.jpg": [("dog", 5, 8, 25, 80)],
    "c.jpg": [],
}
WIDTH, HEIGHT = 100, 80
ROWS = [(image, *box) for image, boxes in EXPECTED.items() for box in boxes]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def edit(root, pattern, change):
    for path in root.glob(pattern):
        if text := path.read_bytes().decode():
            write(path, change(text))


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def boxes_of(dataset):
    """Each image's objects, to a hundredth of a pixel."""
    return {
        sample.path.name: sorted(
            (item.name, *(round(value, 2) for value in item.box))
            for item in sample.objects[~sample.objects.crowd]
        )
        for split in dataset.splits.values()
        for sample in split
    }


def images(folder):
    for seed, name in enumerate(EXPECTED):
        save(folder / name, noise(HEIGHT, WIDTH, seed))


def yolo(root):
    images(root / "images")
    for image, boxes in EXPECTED.items():
        rows = (
            f"{int(name == 'cat')} {(x1 + x2) / 200} {(y1 + y2) / 160} {(x2 - x1) / 100} {(y2 - y1) / 80}\n"  # noqa: E501
            for name, x1, y1, x2, y2 in boxes
        )
        write(root / "labels" / image.replace("jpg", "txt"), "".join(rows))
    write(root / "data.yaml", "val: images\nnames: [dog, cat]\n")
    return root


def coco(root):
    images(root / "images")
    ids, categories = dict(zip(EXPECTED, (77, 0, 5), strict=True)), {"cat": 1, "dog": 3}
    document = {
        "images": [
            {"id": ids[name], "file_name": name, "width": WIDTH, "height": HEIGHT} for name in ids
        ],
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
        "annotations": [
            {
                "id": at,
                "image_id": ids[image],
                "category_id": categories[name],
                "bbox": [x, y, x2 - x, y2 - y],
            }
            for at, (image, name, x, y, x2, y2) in enumerate(ROWS)
        ],
    }
    write(root / "labels.json", json.dumps(document, indent=1))
    return root


def voc(root):
    images(root / "JPEGImages")
    item = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
        "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>\n"
    )
    for image in ("a.jpg", "b.jpg"):
        items = "".join(item.format(*box) for box in EXPECTED[image])
        write(root / "Annotations" / f"{image[0]}.xml", f"<annotation>\n{items}</annotation>")
    return root


def labelme(root):
    images(root)
    for image in ("a.jpg", "b.jpg"):
        shapes = [
            {"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle"}
            for name, *box in EXPECTED[image]
        ]
        write(
            root / f"{image[0]}.json", json.dumps({"shapes": shapes, "imagePath": image}, indent=1)
        )
    return root


def cvat(root):
    images(root / "images")
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'
    body = "".join(
        f'<image name="{image}">\n{"".join(box.format(*row) for row in rows)}</image>\n'
        for image, rows in EXPECTED.items()
    )
    write(root / "labels.xml", f"<annotations>\n{body}</annotations>")
    return root


def csv(root):
    images(root / "images")
    rows = [("filename", "class", "xmin", "ymin", "xmax", "ymax"), *ROWS]
    write(root / "labels.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))
    return root


FORMATS = {writer.__name__: writer for writer in (yolo, coco, voc, labelme, cvat, csv)}
