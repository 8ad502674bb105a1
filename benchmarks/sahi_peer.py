"""SAHI on a folder of mosaics, in YOLOv5's environment. It writes COCO results.

python benchmarks/sahi_peer.py CHECKOUT WEIGHTS FOLDER TILE CONF IOU OUTPUT
"""

import json
import sys
from pathlib import Path

import torch
from sahi.models.yolov5 import Yolov5DetectionModel
from sahi.predict import get_sliced_prediction


class FromCheckout(Yolov5DetectionModel):
    def check_dependencies(self, packages: list[str] | None = None) -> None:
        """It would ask for the `yolov5` package, which the checkout stands in for."""


def main(checkout: str, weights: str, folder: str, tile: str, conf: str, iou: str, to: str) -> None:
    network = torch.hub.load(checkout, "custom", weights, source="local", device="cpu")
    network.iou = float(iou)
    model = FromCheckout(model=network, confidence_threshold=float(conf), device="cpu")
    rows = []
    for path in sorted(Path(folder).glob("*.jpg")):
        found = get_sliced_prediction(str(path), model, int(tile), int(tile), verbose=0)
        rows += found.to_coco_predictions(image_id=int(path.stem))
    keys = "image_id", "category_id", "bbox", "score"
    Path(to).write_text(
        json.dumps([{key: row[key] for key in keys} for row in rows], default=float)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
