"""What a run shows while it trains."""

import sys
from typing import Any

from tqdm import tqdm

from boxsight.terminal import note
from boxsight.training.history import SCORE_TITLES, Epoch


class Display:
    """A bar of the whole schedule, and a line for each score. A log file gets the lines alone."""

    def __init__(self, quiet: bool, silent: bool = False) -> None:
        self._quiet, self._silent = quiet or silent, silent
        self._bar: Any = None
        self._titled = False

    def tell(self, text: str) -> None:
        if not self._quiet or (text.startswith(("warning:", "error:")) and not self._silent):
            note(text)

    def step(self, title: str, progress: float, losses: dict[str, float]) -> None:
        if self._bar is None:
            hidden = self._quiet or not (sys.stderr.isatty() or "ipykernel" in sys.modules)
            layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
            self._bar = tqdm(
                total=1.0,
                initial=progress,
                bar_format=layout,
                smoothing=0,
                miniters=0,
                leave=False,
                disable=hidden,
            )
        self._bar.set_description_str(title, refresh=False)
        text = ", ".join(f"{name} {value:.3g}" for name, value in losses.items())
        self._bar.set_postfix_str(text, refresh=False)
        self._bar.update(progress - self._bar.n)

    def epoch(self, epoch: Epoch, best: bool) -> None:
        cells = {"Epoch": str(epoch.number), "Time": tqdm.format_interval(epoch.seconds)}
        cells |= {name: f"{value:.4f}" for name, value in epoch.losses.items()}
        cells |= {SCORE_TITLES[name]: f"{value or 0:.3f}" for name, value in epoch.scores().items()}
        if not self._titled:
            self.tell("".join(f"{title:>{_width(title)}}" for title in cells))
            self._titled = True
        row = "".join(f"{text:>{_width(title)}}" for title, text in cells.items())
        self.tell(row + "  best" * best)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def _width(title: str) -> int:
    return max(9, len(title) + 2)
