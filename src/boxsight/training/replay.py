"""A loss and its gradients as CUDA graphs, behind a module that autograd and DDP take as usual."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.cuda import CUDAGraph
from torch.func import functional_call

from boxsight.devices.recording import record, rehearse
from boxsight.ops.targets import Targets

_FEWEST_OBJECTS = 16


class _Step(NamedTuple):
    """The graphs for one shape of batch, and the tensors that they read and write."""

    inputs: list[Tensor]
    forward: CUDAGraph
    losses: dict[str, Tensor]
    upstream: Tensor
    backward: CUDAGraph
    gradients: tuple[Tensor | None, ...]


class Replayed(nn.Module):
    """Gives what `losses(images, targets)` would. Take each result's gradients before the next."""

    def __init__(self, losses: nn.Module) -> None:
        super().__init__()
        self.losses = losses
        self._learning = {n: w for n, w in losses.named_parameters() if w.requires_grad}
        self._steps: dict[tuple[torch.Size, ...], _Step] = {}

    def forward(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        # Up to a power of two, so that a few graphs serve every batch.
        objects = max(_FEWEST_OBJECTS, 1 << (targets.real.shape[1] - 1).bit_length())
        inputs = [part for part in (images, *targets.padded(objects)) if part is not None]
        if (shapes := tuple(part.shape for part in inputs)) not in self._steps:
            self._steps[shapes] = self._record([part.clone() for part in inputs])
        step = self._steps[shapes]
        for place, part in zip(step.inputs, inputs, strict=True):
            place.copy_(part)
        return dict(zip(step.losses, _Replay.apply(step, *self._learning.values()), strict=True))

    def _record(self, inputs: list[Tensor]) -> _Step:
        # The weights' own nodes in autograd belong to a stream that is not being recorded.
        weights = {name: w.detach().requires_grad_() for name, w in self._learning.items()}
        batch, upstream = (inputs[0], Targets(*inputs[1:])), None

        def losses_with(buffers: dict[str, Tensor]) -> dict[str, Tensor]:
            return functional_call(self.losses, weights | buffers, batch)

        def gradients(losses: dict[str, Tensor]) -> tuple[Tensor | None, ...]:
            stacked = torch.stack(list(losses.values()))
            wanted = torch.ones_like(stacked) if upstream is None else upstream
            with torch.autocast("cuda", enabled=False):  # as for any backward pass
                return torch.autograd.grad(stacked, [*weights.values()], wanted, allow_unused=True)

        first = next(iter(self._steps.values()), None)
        if first is None:  # on copies of the batch norms' statistics, which must not move
            copies = {name: buffer.clone() for name, buffer in self.losses.named_buffers()}
            rehearse(lambda: gradients(losses_with(copies)))
        forward, losses = record(lambda: losses_with({}), first and first.forward)
        upstream = torch.empty(len(losses), device=inputs[0].device)
        backward, results = record(lambda: gradients(losses), forward)
        values = {name: loss.detach() for name, loss in losses.items()}
        return _Step(inputs, forward, values, upstream, backward, results)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, *_: Tensor) -> Tensor:
        ctx.step = step
        step.forward.replay()
        return torch.stack(list(step.losses.values()))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        ctx.step.upstream.copy_(upstream)
        ctx.step.backward.replay()
        return None, *(one if one is None else one.detach() for one in ctx.step.gradients)
