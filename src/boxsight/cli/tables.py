"""Plain tables for the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from boxsight.terminal import printable

if TYPE_CHECKING:
    from boxsight.evaluation.result import Evaluation

_WIDEST_NAME = 32


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is names, and the others are figures."""
    from rich.cells import cell_len, set_cell_size  # a Chinese character is two cells wide

    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    print()
    for name, *figures in lines:
        cells = (cell.rjust(width + 2) for cell, width in zip(figures, widths[1:], strict=True))
        print(set_cell_size(name, min(widths[0], _WIDEST_NAME)) + "".join(cells))


def figure(value: float | None, places: int = 3) -> str:
    return "-" if value is None else f"{value:.{places}f}"


def print_classes(evaluation: "Evaluation") -> None:
    rows = [
        [
            one.name,
            f"{one.objects:,}",
            figure(one.ap),
            figure(one.ap50),
            *(figure(value, 2) for value in (one.best or [None] * 4)[:3]),
        ]
        for one in evaluation.classes
        if one.objects
    ]
    print_table(["Class", "Objects", "AP", "AP50", "Threshold", "Precision", "Recall"], rows)
