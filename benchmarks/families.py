"""Every family, trained for the same time with its defaults: AP, latency, parameters and FLOPs.

Finished runs are remembered in the work folder, so the time that this takes can be spread out.
"""

import argparse
import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue

from measure import BOXSIGHT, print_machine, run

MODELS = [
    *("sight-n", "yolov5n", "ssd", "faster-rcnn", "fcos", "centernet", "cornernet"),
    *("yolo-grid", "sliding-window", "detr-r50"),
]


def train(data: Path, model: str, minutes: float, work: Path, cores: SimpleQueue | None) -> Path:
    """With `cores`, the run takes one of them and is kept to it."""
    folder = work / f"{data.name}-{Path(model).stem}-{minutes:g}{'-one-core' * bool(cores)}"
    if not (record := folder / "cost.json").exists():
        flags = ["--model", model, "--minutes", minutes, "--project", work, "--name", folder.name]
        pinned = ["taskset", "-c", cores.get()] if cores else []
        try:
            cost = run([*pinned, *BOXSIGHT, "train", data, *flags, "--exist-ok"])
        finally:
            if cores:
                cores.put(pinned[-1])
        record.write_text(json.dumps(asdict(cost)))
    return folder


def describe(data: Path, folder: Path) -> str:
    import boxsight
    from boxsight.detectors.cost import measure
    from boxsight.geometry.placement import place

    images = [boxsight.read_image(path) for path in boxsight.read_dataset(data)["val"].paths[:30]]
    model, seconds = boxsight.load(folder / "weights" / "best.onnx"), []
    for image in images * 3:
        started = time.perf_counter()
        model(image)
        seconds.append(time.perf_counter() - started)
    detector, card = boxsight.load_torch(folder / "weights" / "best.safetensors")
    cost = measure(detector, *place(*images[0].shape[:2], card.resize).canvas)
    facts = {k: v for n in ("metrics", "cost") for k, v in _json(folder / f"{n}.json").items()}
    points = "".join(
        f"; {k} {100 * v:.1f}" for k, v in facts.items() if k.startswith("keypoint_ap")
    )
    return (
        f"AP {100 * facts['ap']:4.1f}  AP50 {100 * facts['ap50']:4.1f}"
        f"{1000 * statistics.median(seconds[len(images) :]):7.1f} ms"
        f"{cost.million_parameters:7.2f} M{cost.gflops:7.2f} GFLOPs at {card.resize.size[0]} px;"
        f" trained in {facts['seconds']:.0f} s and {facts['megabytes']:.0f} MB{points}"
    )


def _json(path: Path) -> dict:
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--one-core", action="store_true", help="a run on each core at once; Linux")
    arguments = parser.parse_args()
    print_machine()
    # All are trained first: a child's peak memory would count the torch that describing imports.
    cores = SimpleQueue() if arguments.one_core else None
    for core in os.sched_getaffinity(0) if cores else ():
        cores.put(core)
    jobs = [(data, model) for model in arguments.models for data in arguments.data]
    with ThreadPoolExecutor(cores.qsize() if cores else 1) as pool:
        folders = list(
            pool.map(lambda job: train(*job, arguments.minutes, arguments.work, cores), jobs)
        )
    for (data, _), folder in zip(jobs, folders, strict=True):
        print(f"{folder.name:36}{describe(data, folder)}", flush=True)


if __name__ == "__main__":
    main()
