"""CUDA graphs: one launch, where a small network's kernels take longer to launch than to run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from torch.cuda import CUDAGraph, Stream

from boxsight.garbage import collecting_rarely

T = TypeVar("T")

RECORDING = threading.Lock()  # a process can record only one graph at a time


def rehearse(work: Callable[[], object]) -> None:
    """Kernels are chosen, and constants sent, on first use, which cannot be recorded."""
    with _aside():
        work()


def record(work: Callable[[], T], beside: CUDAGraph | None) -> tuple[CUDAGraph, T]:
    """Each replay does `work` again, from and into the same tensors.

    It shares the memory of `beside`, so a replay of either may spoil what the other gave.
    """
    graph, pool = CUDAGraph(), beside.pool() if beside else None
    # Other threads may go on using the GPU, as the loader's does to pin memory.
    with (
        _aside() as stream,
        collecting_rarely(after=2**30),  # freeing an old graph now would spoil this one
        torch.cuda.graph(graph, pool, stream, "thread_local"),
    ):
        return graph, work()


@contextmanager
def _aside() -> Iterator[Stream]:
    usual, stream = torch.cuda.current_stream(), _stream(torch.cuda.current_device())
    with RECORDING, torch.cuda.stream(stream):
        stream.wait_stream(usual)
        yield stream
        usual.wait_stream(stream)


@cache  # memory, and cuBLAS's workspace, are reused only within a stream
def _stream(device: int) -> Stream:
    return Stream(device)
