"""This process's place among those that torchrun started, as their environment tells it."""

import os
from dataclasses import dataclass

import cv2


@dataclass(frozen=True)
class Rank:
    number: int = 0
    count: int = 1
    local_number: int = 0  # on this machine
    local_count: int = 1

    @property
    def leads(self) -> bool:
        return self.number == 0


def this_rank() -> Rank:
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
    values = [os.environ.get(name, "") for name in names]
    launched = "MASTER_ADDR" in os.environ and all(map(str.isdecimal, values))
    return Rank(*map(int, values)) if launched else Rank()


def usable_cores() -> int:
    """This process's share. OpenCV's count allows for affinity and a container's quota."""
    return max(cv2.getNumberOfCPUs() // max(this_rank().local_count, 1), 1)
