"""What the predictor needs of a runtime, and OpenVINO's answer to that."""

from typing import NamedTuple, Protocol

from boxsight.card import Card
from boxsight.inference.compiler import Compiler
from boxsight.inference.found import Found
from boxsight.inference.runner import Runner
from boxsight.inference.schedule import Schedule
from boxsight.media.images import Pixels
from boxsight.ranks import usable_cores


class Runs(Protocol):
    def run(self, canvas: Pixels, k: int, specialise: bool) -> Found:
        """The `k` best candidates. `specialise` says that many images have this shape."""


class Engine(NamedTuple):
    card: Card
    device: str
    precision: str
    schedule: Schedule
    alone: Runs  # for one image, as soon as possible
    shared: Runs  # for as many at once as the schedule has lanes


def openvino_engine(compiler: Compiler) -> Engine:
    schedule = Schedule(cores := usable_cores(), compiler.megabytes)
    alone = Runner(compiler, lanes=1, threads=cores)
    shared = Runner(compiler, schedule.lanes, threads=cores // schedule.lanes)
    precision = "int8" if compiler.card.int8 else compiler.precision
    return Engine(compiler.card, "cpu", precision, schedule, alone, shared)
