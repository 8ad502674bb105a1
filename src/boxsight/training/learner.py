"""A model in training: one step of learning, and the state that the next step needs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from boxsight.detectors.base import Trainable
from boxsight.devices.choice import autocast, choose_precision, is_out_of_memory, torch_device
from boxsight.devices.team import noticing_losses
from boxsight.errors import TrainingError
from boxsight.ops.targets import Targets
from boxsight.training.allocator import keep_freed_memory
from boxsight.training.job import Job
from boxsight.training.lesson import Lesson
from boxsight.training.optimiser import make_optimiser

_LARGEST_GRADIENT = 10.0


class Diverged(TrainingError):
    """A loss or a gradient is no longer a number."""


class _Losses(nn.Module):
    """DDP wraps a module's forward pass, which has to be the loss."""

    def __init__(self, detector: Trainable) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        return self.detector.loss(images, targets)


def _losses_on(device: torch.device, detector: Trainable, shared: bool) -> nn.Module:
    """When `shared`, gradients are every process's mean. The first's batch norms are those kept."""
    losses = _Losses(detector)
    if not shared:
        return losses
    with noticing_losses():
        group = distributed.new_group(backend="nccl" if device.type == "cuda" else "gloo")
        return DistributedDataParallel(
            losses,
            process_group=group,
            find_unused_parameters=not detector.runs_without_host,
            gradient_as_bucket_view=True,
        )


class Learner:
    """`average` is the weights averaged over the latest steps, which is what is scored and kept."""

    def __init__(self, job: Job) -> None:
        keep_freed_memory()
        plan, self._device = job.plan, torch_device(job.device)
        self._plan, self._rank = plan, job.team.rank
        with self._explaining_lack_of_memory():
            detector = job.detector.to(self._device).to(memory_format=torch.channels_last).train()
        trunk = detector.trunk()
        for number in plan.frozen:
            trunk[number].requires_grad_(False).eval()
        safe = detector.learns_in_bf16
        self._precision = choose_precision(plan.precision, job.device, safe, learning=True)
        # In fp16, small gradients would round to 0.
        self._scaler = torch.GradScaler(self._device.type, enabled=self._precision == "fp16")
        self._losses = _losses_on(self._device, detector, shared=self._rank.count > 1)
        self._optimiser = make_optimiser(detector, plan.recipe, plan.peak_rate)
        self._learning = {n: w for n, w in detector.named_parameters() if w.requires_grad}
        self._weights = detector.state_dict()
        self.average = {name: tensor.clone() for name, tensor in self._weights.items()}
        floats = [name for name, tensor in self._weights.items() if tensor.is_floating_point()]
        self._averaged = [[side[name] for name in floats] for side in (self.average, self._weights)]

    def step(self, lesson: Lesson, step: int, rate: float) -> dict[str, float]:
        """Learn from one batch, at `rate` times the highest rate. Gives its losses."""
        self._seed(step)
        with self._explaining_lack_of_memory(), noticing_losses():
            losses = self._backward(lesson.to(self._device))
        self._scaler.unscale_(self._optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self._learning.values(), _LARGEST_GRADIENT)
        *numbers, gradient = self._read(torch.stack([*losses.values(), norm]).detach())
        values = dict(zip(losses, numbers, strict=True))
        causes = {f"{name} loss": value for name, value in values.items()}
        if not self._scaler.is_enabled():  # that finds its scale by overflowing, and skips the step
            causes["gradient"] = gradient
        for cause, value in causes.items():
            if not np.isfinite(value):
                raise Diverged(f"the {cause} became {value}")

        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * rate
        self._scaler.step(self._optimiser)
        self._scaler.update()
        # The window grows with the run, so no setting has to know how long that will be.
        window = 1 + self._plan.recipe.average * step
        get_ema_multi_avg_fn(1 - 1 / window)(*self._averaged, None)
        return values

    def _read(self, values: Tensor) -> list[float]:
        """The team's means, so that all stop or none. It is the step's one wait for a GPU."""
        if isinstance(self._losses, DistributedDataParallel):
            with noticing_losses():
                distributed.all_reduce(values, group=self._losses.process_group)
        return [value / self._rank.count for value in values.tolist()]

    def _seed(self, step: int) -> None:
        """By the step, so that there is no random state to save."""
        entropy = [self._plan.seed, step, *[self._rank.number] * (not self._rank.leads)]
        seed = np.random.SeedSequence(entropy).generate_state(1).item()
        torch.default_generator.manual_seed(seed)
        if self._device.type != "cpu":
            torch.get_device_module(self._device).manual_seed(seed)

    def _backward(self, lesson: Lesson) -> dict[str, Tensor]:
        self._optimiser.zero_grad()
        with autocast(self._device, self._precision):
            losses = self._losses(*lesson)
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        return losses

    @contextmanager
    def _explaining_lack_of_memory(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            size, side = self._plan.batch_size, self._plan.imgsz
            smaller = f"--batch-size {size // 2}, or " if size // 2 >= self._rank.count else ""
            raise TrainingError(
                f"{self._device} is out of memory, with batches of {size} at {side} px;"
                f" try {smaller}a smaller --img"
            ) from None

    def is_sound(self) -> bool:
        checks = [tensor.isfinite().all() for side in self._averaged for tensor in side]
        return bool(torch.stack(checks).all())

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
                model = weight if weight.shape == tensor.shape else tensor
                like = torch.empty_like(model, device=weight.device)
                self._optimiser.state[weight][slot] = like.copy_(tensor)
