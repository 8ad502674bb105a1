"""Packs a COCO dataset's images, at their own size, into large ones with the same labels.

python benchmarks/mosaics.py INSTANCES_JSON OUTPUT SIDE [MOST]
"""

import json
import sys
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np

import boxsight
from boxsight.media.images import encode_image


def shelves(samples, side: int):
    """Each mosaic, as samples with their left and top. A row is as high as its highest image."""
    placed, left, top, bottom = [], 0, 0, 0
    for sample in samples:
        if left + sample.width > side:
            left, top = 0, bottom
        if top + sample.height > side:
            yield placed
            placed, left, top, bottom = [], 0, 0, 0
        placed.append((sample, left, top))
        left, bottom = left + sample.width, max(bottom, top + sample.height)
    yield placed


def main(annotations: str, output: str, side: str, most: str | None = None) -> None:
    """With `most`, that many are made, and images are used again if need be."""
    split, folder, size = (
        boxsight.read_dataset(annotations).split_to_score(None),
        Path(output),
        int(side),
    )
    folder.mkdir(parents=True)
    images, rows, ids = [], [], count(1)
    mosaics = islice(shelves(cycle(split), size), int(most)) if most else shelves(split, size)
    for number, placed in enumerate(mosaics):
        pixels = np.full((size, size, 3), 114, np.uint8)
        for sample, left, top in placed:
            place = slice(top, top + sample.height), slice(left, left + sample.width)
            pixels[place], objects = boxsight.read_image(sample.path), sample.objects
            for (_, label, _, (x1, y1, x2, y2)), crowd in zip(objects, objects.crowd, strict=True):
                box = [x1 + left, y1 + top, x2 - x1, y2 - y1]
                owners = {"id": next(ids), "image_id": number, "category_id": label}
                rows.append({**owners, "bbox": box, "iscrowd": int(crowd)})
        (folder / f"{number}.jpg").write_bytes(encode_image(pixels))
        images.append({"id": number, "file_name": f"{number}.jpg", "width": size, "height": size})
    classes = [{"id": label, "name": name} for label, name in enumerate(split.class_names)]
    content = {"images": images, "annotations": rows, "categories": classes}
    (folder / "instances.json").write_text(json.dumps(content))


if __name__ == "__main__":
    main(*sys.argv[1:])
