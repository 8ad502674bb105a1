"""Makes the C library's allocator suit training."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each step would fault them all in again."""
    if platform.libc_ver()[0] == "glibc":
        for setting in _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD:
            ctypes.CDLL(None).mallopt(setting, 2**30)
