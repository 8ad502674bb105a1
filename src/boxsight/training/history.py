"""What a run has done so far, epoch by epoch."""

from dataclasses import dataclass, field

from boxsight.evaluation.result import merit

SCORE_TITLES = {
    "ap": "AP",
    "ap50": "AP50",
    "keypoint_ap": "point AP",
    "keypoint_ap50": "point AP50",
}


@dataclass
class Epoch:
    number: int  # from 1
    step: int
    seconds: float
    rate: float
    losses: dict[str, float]
    ap: float | None = None  # not every epoch is scored
    ap50: float | None = None
    keypoint_ap: float | None = None
    keypoint_ap50: float | None = None

    @property
    def merit(self) -> float:
        return merit(self.ap or 0.0, self.keypoint_ap)

    def scores(self) -> dict[str, float | None]:
        """The same names for every epoch of a run, scored or not: its losses show which."""
        names = ["ap", "ap50", *["keypoint_ap", "keypoint_ap50"] * ("points" in self.losses)]
        return {name: getattr(self, name) for name in names}

    def columns(self) -> dict[str, float | None]:
        losses = {f"{name}_loss": value for name, value in self.losses.items()}
        timing = {"epoch": self.number, "seconds": self.seconds, "lr": self.rate}
        return {**timing, **losses, **self.scores()}


@dataclass
class History:
    epochs: list[Epoch] = field(default_factory=list)
    open_sums: dict[str, float] = field(default_factory=dict)  # of the epoch that is under way
    open_steps: int = 0
    kept_from: int = 0  # the step before which any best weights have been lost

    def add(self, losses: dict[str, float]) -> None:
        self.open_sums = {name: self.open_sums.get(name, 0) + v for name, v in losses.items()}
        self.open_steps += 1

    @property
    def open_losses(self) -> dict[str, float]:
        return {name: total / self.open_steps for name, total in self.open_sums.items()}

    def close(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        self.open_sums, self.open_steps = {}, 0

    @property
    def scored(self) -> list[Epoch]:
        return [epoch for epoch in self.epochs if epoch.ap is not None]

    @property
    def best(self) -> Epoch | None:
        """Of equal scores, the one that had trained longest."""
        kept = [epoch for epoch in self.scored if epoch.step >= self.kept_from]
        return max(reversed(kept), key=lambda epoch: epoch.merit, default=None)

    @property
    def stalled_for(self) -> int:
        """How many epochs the latest score came after the last gain."""
        scored = self.scored
        gain = max(scored, key=lambda epoch: epoch.merit, default=None)
        return scored[-1].number - gain.number if gain else 0
