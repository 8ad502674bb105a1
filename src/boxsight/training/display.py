"""What a run shows while it trains."""

import sys
from typing import Any

from tqdm import tqdm

from boxsight.terminal import note
from boxsight.training.history import Epoch


class Display:
    """A bar of the whole schedule, and a line for each score. A log file gets the lines alone."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: Any = None
        self._titled = False

    def tell(self, text: str) -> None:
        if not self._quiet or text.startswith(("warning:", "error:")):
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
        if not self._titled:
            self.tell(
                "".join(f"{name:>9}" for name in ("Epoch", "Time", *epoch.losses, "AP", "AP50"))
            )
            self._titled = True
        losses = "".join(f"{value:9.4f}" for value in epoch.losses.values())
        time, scores = tqdm.format_interval(epoch.seconds), f"{epoch.ap:9.3f}{epoch.ap50:9.3f}"
        self.tell(f"{epoch.number:9}{time:>9}{losses}{scores}{'  best' * best}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
