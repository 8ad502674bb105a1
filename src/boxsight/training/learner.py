"""A model in training: one step of learning, and the state that the next step needs."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from boxsight.data.batches import Batch
from boxsight.detectors.base import Trainable
from boxsight.errors import TrainingError
from boxsight.inference.compiler import has_bf16
from boxsight.ops.targets import Targets
from boxsight.training.allocator import keep_freed_memory
from boxsight.training.optimiser import make_optimiser
from boxsight.training.plan import Plan

_LARGEST_GRADIENT = 10.0


class Diverged(TrainingError):
    """A loss or a gradient is no longer a number."""


class Learner:
    """`average` is the weights averaged over the latest steps, which is what is scored and kept."""

    def __init__(self, detector: Trainable, plan: Plan) -> None:
        keep_freed_memory()
        self._plan = plan
        self._detector = detector.to(memory_format=torch.channels_last).train()
        trunk = detector.trunk()
        for number in plan.frozen:
            trunk[number].requires_grad_(False).eval()
        self._bf16 = has_bf16() and (
            plan.precision == "bf16" or (plan.precision == "auto" and detector.learns_in_bf16)
        )
        self._optimiser = make_optimiser(detector, plan.recipe, plan.peak_rate)
        self._learning = {n: w for n, w in detector.named_parameters() if w.requires_grad}
        self._weights = detector.state_dict()
        self.average = {name: tensor.clone() for name, tensor in self._weights.items()}
        floats = [name for name, tensor in self._weights.items() if tensor.is_floating_point()]
        self._averaged = [[side[name] for name in floats] for side in (self.average, self._weights)]

    def step(self, batch: Batch, step: int, rate: float) -> dict[str, float]:
        """Learn from one batch, at `rate` times the highest rate. Gives its losses."""
        # Seeded by the step, so that there is no random state to save.
        seed = np.random.SeedSequence([self._plan.seed, step]).generate_state(1).item()
        torch.default_generator.manual_seed(seed)
        losses = self._backward(batch)
        norm = torch.nn.utils.clip_grad_norm_(
            self._learning.values(), _LARGEST_GRADIENT, foreach=True
        )
        values = {name: loss.item() for name, loss in losses.items()}
        causes = {f"{name} loss": value for name, value in values.items()} | {
            "gradient": norm.item()
        }
        for cause, value in causes.items():
            if not np.isfinite(value):
                raise Diverged(f"the {cause} became {value}")

        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * rate
        self._optimiser.step()
        # The window grows with the run, so no setting has to know how long that will be.
        window = 1 + self._plan.recipe.average * step
        get_ema_multi_avg_fn(1 - 1 / window)(*self._averaged, None)
        return values

    def _backward(self, batch: Batch) -> dict[str, Tensor]:
        images, targets = torch.from_numpy(batch.images), Targets.of(batch.objects)
        self._detector.zero_grad()
        try:
            with torch.autocast("cpu", torch.bfloat16, enabled=self._bf16):
                losses = self._detector.loss(images, targets)
            torch.stack(list(losses.values())).sum().backward()
        except RuntimeError as error:
            if "can't allocate memory" in str(error):  # torch has no class for it on a processor
                raise TrainingError("out of memory; try a smaller --batch-size or --img") from error
            raise
        return losses

    def is_sound(self) -> bool:
        return all(tensor.isfinite().all() for side in self._averaged for tensor in side)

    def state(self) -> dict[str, Tensor]:
        """All but `average`."""
        state = {f"weights/{name}": tensor for name, tensor in self._weights.items()}
        for name, weight in self._learning.items():
            slots = self._optimiser.state.get(weight, {})
            state |= {f"optimiser/{name}/{slot}": tensor for slot, tensor in slots.items()}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Carry on from `state`. The detector must have come with the average as its weights."""
        for name, tensor in self._weights.items():
            tensor.copy_(state[f"weights/{name}"])
        for key, tensor in state.items():
            if key.startswith("optimiser/"):
                _, name, slot = key.split("/")
                weight = self._learning[name]
                # A fused optimiser reads its state in the order of the weight's own memory.
                like = torch.empty_like(weight if weight.shape == tensor.shape else tensor)
                self._optimiser.state[weight][slot] = like.copy_(tensor)
