"""boxsight against transformers on the same model: time from file to boxes, and COCO AP."""

import argparse
import os
import time
from pathlib import Path

from measure import images_in, print_machine
from scoring import coco_ap

import boxsight


def transformers_detector(repository: str):
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    processor = AutoImageProcessor.from_pretrained(repository)
    network = AutoModelForObjectDetection.from_pretrained(repository).eval()

    @torch.inference_mode()
    def detect(path: Path) -> dict:
        image = Image.open(path).convert("RGB")
        outputs = network(**processor(images=image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0.0, [image.size[::-1]])
        rows = zip(*(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True)
        names = network.config.id2label
        objects = [{"name": names[label], "score": score, "box": box} for label, score, box in rows]
        return {"source": str(path), "objects": objects}

    return lambda paths: [detect(path) for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--annotations", type=Path, help="a COCO file, to measure AP too")
    parser.add_argument("--turn", type=int, default=80, help="images in each tool's turn")
    parser.add_argument("--limit", type=int, help="time only this many images; not with AP")
    arguments = parser.parse_args()
    if arguments.limit and arguments.annotations:
        parser.error("AP needs every image")
    paths = images_in(arguments.images)[: arguments.limit]
    default, exact = boxsight.load(arguments.model), boxsight.load(arguments.model, "fp32")
    tools = {
        "boxsight, stream": lambda some: [r.to_dict() for r in default.stream(some, conf=0)],
        "boxsight, a call an image": lambda some: [default(p, conf=0).to_dict() for p in some],
        "boxsight, stream, fp32": lambda some: [r.to_dict() for r in exact.stream(some, conf=0)],
        "transformers": transformers_detector(arguments.model),
    }
    for tool in tools.values():
        tool(paths[:4])
    seconds, results = dict.fromkeys(tools, 0.0), {name: [] for name in tools}
    for start in range(0, len(paths), arguments.turn):
        for name, tool in tools.items():
            started = time.perf_counter()
            results[name] += tool(paths[start : start + arguments.turn])
            seconds[name] += time.perf_counter() - started

    print_machine()
    for name in tools:
        speed = f"{1000 * seconds[name] / len(paths):6.0f} ms an image"
        ratio = f"{seconds['transformers'] / seconds[name]:5.2f}x as fast"
        ap = arguments.annotations and f"AP {coco_ap(results[name], arguments.annotations):.2f}"
        print(f"  {name:28}{speed} {ratio}  {ap or ''}")


if __name__ == "__main__":
    main()
