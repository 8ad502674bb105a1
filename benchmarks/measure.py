"""Times whole processes side by side."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

BOXSIGHT = [sys.executable, "-m", "boxsight"]
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
PEER_ENVIRONMENT = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def images_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)


def many_images(source: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for number, path in enumerate(islice(cycle(images_in(source)), count)):
        (folder / f"{number}{path.suffix}").symlink_to(path.absolute())
    return folder


def run(command: list) -> Cost:
    """A child's peak memory counts its parent's, so call this before importing anything large."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def compare(title: str, commands: dict[str, list], repeats: int) -> dict[str, Cost]:
    """Print each command's median cost beside the first's.

    They take turns, after one round that warms the caches, so a machine's drift falls on all.
    """
    rounds = [{name: run(line) for name, line in commands.items()} for _ in range(repeats + 1)][1:]
    costs = {
        name: Cost(
            statistics.median(costs[name].seconds for costs in rounds),
            statistics.median(costs[name].megabytes for costs in rounds),
        )
        for name in commands
    }
    first = next(iter(costs.values()))
    print(f"\n{title}")
    for name, cost in costs.items():
        print(
            f"  {name:28}{cost.seconds:7.2f} s {cost.seconds / first.seconds:6.2f}x"
            f"{cost.megabytes:8.0f} MB {cost.megabytes / first.megabytes:5.2f}x",
            flush=True,
        )
    return costs


def print_machine() -> None:
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
