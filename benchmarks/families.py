"""Every family, trained for the same time with its defaults: AP, latency, parameters and FLOPs.

Finished runs are remembered in the work folder, so the time that this takes can be spread out.
"""

import argparse
import json
import statistics
import time
from dataclasses import asdict
from pathlib import Path

from measure import BOXSIGHT, print_machine, run

MODELS = ["sliding-window", "yolo-grid", "ssd", "faster-rcnn"]


def train(data: Path, model: str, minutes: float, work: Path) -> Path:
    folder = work / f"{data.name}-{Path(model).stem}-{minutes:g}"
    if not (record := folder / "cost.json").exists():
        flags = ["--model", model, "--minutes", minutes, "--project", work, "--name", folder.name]
        record.write_text(json.dumps(asdict(run([*BOXSIGHT, "train", data, *flags, "--exist-ok"]))))
    return folder


def describe(data: Path, folder: Path) -> str:
    import boxsight
    from boxsight.detectors.cost import measure
    from boxsight.geometry.placement import place

    images = [boxsight.read_image(path) for path in boxsight.read_dataset(data)["val"].paths[:40]]
    model, seconds = boxsight.load(folder / "weights" / "best.onnx"), []
    for image in images * 3:
        started = time.perf_counter()
        model(image)
        seconds.append(time.perf_counter() - started)
    detector, card = boxsight.load_torch(folder / "weights" / "best.safetensors")
    cost = measure(detector, *place(*images[0].shape[:2], card.resize).canvas)
    facts = {k: v for n in ("metrics", "cost") for k, v in _json(folder / f"{n}.json").items()}
    return (
        f"AP {100 * facts['ap']:4.1f}  AP50 {100 * facts['ap50']:4.1f}"
        f"{1000 * statistics.median(seconds[len(images) :]):7.1f} ms"
        f"{cost.million_parameters:7.2f} M{cost.gflops:7.2f} GFLOPs at {card.resize.size[0]} px;"
        f" trained in {facts['seconds']:.0f} s and {facts['megabytes']:.0f} MB"
    )


def _json(path: Path) -> dict:
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--models", nargs="+", default=MODELS)
    arguments = parser.parse_args()
    print_machine()
    # All are trained first: a child's peak memory would count the torch that describing imports.
    runs = [
        (data, train(data, model, arguments.minutes, arguments.work))
        for data in arguments.data
        for model in arguments.models
    ]
    for data, folder in runs:
        print(f"{folder.name:32}{describe(data, folder)}", flush=True)


if __name__ == "__main__":
    main()
