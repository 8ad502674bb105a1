"""Reading label files' text and numbers, with errors that say where."""

import math
import os
from typing import Any

from boxsight.errors import DatasetError, reason

MAX_FILE_BYTES = 8 * 2**30
_TRUE = frozenset({"1", "1.0", "true", "yes"})


def fault(path: str, line: int | None, cause: str) -> DatasetError:
    return DatasetError(f"{path} line {line}: {cause}" if line else f"{path}: {cause}")


def read_bytes(path: str, limit: int = -1) -> bytes:
    """A file's content, or its first `limit` bytes."""
    try:
        with open(path, "rb", buffering=0) as file:
            if limit >= 0:
                return file.read(limit)
            if (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                raise fault(
                    path, None, f"a label file may be {MAX_FILE_BYTES // 2**30} GiB at most"
                )
            # With its size known, a small file takes one system call and not four.
            return data if len(data := file.read(size + 1)) == size else data + file.readall()
    except OSError as error:
        raise fault(path, None, reason(error)) from error


def read_text(path: str) -> str:
    data = read_bytes(path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise fault(path, line, "the text is not UTF-8; save it as UTF-8") from error


def read_lines(path: str) -> list[str]:
    """The entries of a list, one to a line, without blank lines and comments."""
    lines = (line.strip() for line in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("# ")]


def number(value: Any, what: str) -> float:
    """A finite number, with a decimal point or a decimal comma."""
    if value is None or value == "":
        raise ValueError(f"{what} is missing")
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (ValueError, TypeError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{what} is {str(value)[:40]!r}, which is not a number")
    return result


def stated_size(width: Any, height: Any) -> tuple[int, int]:
    """The image size that a label file gives, or zeros: the image itself has the last word."""
    try:
        size = round(number(width, "width")), round(number(height, "height"))
    except ValueError:
        return 0, 0
    return size if min(size) > 0 and max(size) < 2**31 else (0, 0)


def is_true(value: Any) -> bool:
    return str(value).strip().lower() in _TRUE
