"""Scores results with pycocotools, and counts how many boxes two tools agree on."""

import contextlib
import io
from pathlib import Path


def coco_ap(results: list[dict], annotations: Path) -> float:
    """COCO AP in points, of lines of `detections.jsonl`. Classes match by name."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        truth.dataset.setdefault("info", {})
        images = {image["file_name"]: image["id"] for image in truth.imgs.values()}
        categories = {category["name"]: category["id"] for category in truth.cats.values()}
        found = [
            {
                "image_id": images[Path(line["source"]).name],
                "category_id": categories[item["name"]],
                "score": item["score"],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for line in results
            for item in line["objects"]
            for x1, y1, x2, y2 in [item["box"]]
            if item["name"] in categories
        ]
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[0]


def matched_labels(theirs: Path, ours: Path, min_iou: float) -> tuple[int, int, int]:
    """How many rows of two folders of label files pair off, and how many each folder has."""
    import numpy as np
    import torch
    from torchvision.ops import box_convert, box_iou

    def read(path: Path):
        rows = torch.tensor(np.loadtxt(path, ndmin=2)) if path.exists() else torch.zeros(0, 6)
        return rows[:, 0], box_convert(rows[:, 1:5].double(), "cxcywh", "xyxy")

    matched = their_total = our_total = 0
    for name in {path.name for folder in (theirs, ours) for path in folder.iterdir()}:
        (their_labels, their_boxes), (our_labels, our_boxes) = (
            read(theirs / name),
            read(ours / name),
        )
        overlaps = box_iou(their_boxes, our_boxes) * (their_labels[:, None] == our_labels)
        for row in overlaps if len(our_labels) else ():
            if row.max() >= min_iou:
                matched += 1
                overlaps[:, row.argmax()] = 0
        their_total, our_total = their_total + len(their_labels), our_total + len(our_labels)
    return matched, their_total, our_total
