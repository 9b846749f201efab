"""A client's learning rates from an exported plan."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import torch

from mfgfl.bridges.rates_file import RatesFile
from mfgfl.errors import InputError


class PlannedLR(torch.optim.lr_scheduler.LRScheduler):
    """Gives plain SGD the rate that the file of `mfgfl export` has for `client` in each round.

    It starts at `round_index`, counted from 0. Call `step()` after each round, also one that the client sits out.
    A diagonal plan has a rate for each weight, and needs `weights`: the model's tensors, or views of them, whose
    entries are in the order of the file's `parameters`. For `nn.Linear` that is `[model.bias, model.weight.T]`.
    """

    last_epoch: int

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        path: str | os.PathLike[str],
        client: str,
        *,
        round_index: int = 0,
        weights: Sequence[torch.Tensor] = (),
    ) -> None:
        plan = RatesFile.read(path)
        if not isinstance(optimizer, torch.optim.SGD) or any(group["momentum"] for group in optimizer.param_groups):
            raise InputError("A plan's rates hold only for torch.optim.SGD without momentum.")
        self.rates = plan.rates_of(str(client))
        self._require_round(round_index)
        is_diagonal, count = isinstance(self.rates[0], list), sum(tensor.numel() for tensor in weights)
        if is_diagonal and count != len(plan.parameters):
            names = ", ".join(plan.parameters[:6]) + ", …" * (len(plan.parameters) > 6)
            raise InputError(
                f"The plan has a rate for each of {len(plan.parameters)} weights ({names}), and `weights` holds "
                f"{count}. Give the model's tensors in that order, as in weights=[model.bias, model.weight.T], or "
                'solve with control.shape = "scalar".'
            )
        if plan.moves_server and round_index == 0:
            logging.getLogger("mfgfl").warning(
                "Warning: These rates need the plan's server_step and server_momentum too. PlannedStrategy applies "
                "them, and a server of your own must."
            )
        self._first_round = round_index
        super().__init__(optimizer)
        # The hooks stay outside the attributes, which `state_dict` saves.
        _replace_hooks(optimizer, self, [tensor.detach() for tensor in weights] if is_diagonal else [])

    @property
    def round_index(self) -> int:
        return self._first_round + self.last_epoch

    def get_lr(self) -> list[float]:
        """The largest, for a diagonal plan. It is 0 after the last round, when the optimizer refuses to step."""
        rate = self.rates[self.round_index] if self.round_index < len(self.rates) else 0.0
        return [max(map(abs, rate)) if isinstance(rate, list) else rate] * len(self.optimizer.param_groups)

    def step(self, epoch: int | None = None) -> None:
        # PyTorch's own would warn a client that sits out the first round of calling this too early.
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def _require_round(self, index: int) -> None:
        if not 0 <= index < len(self.rates):
            raise InputError(f"The plan has the rounds 0 to {len(self.rates) - 1}, and no round {index}.")


def _replace_hooks(optimizer: torch.optim.Optimizer, scheduler: PlannedLR, weights: list[torch.Tensor]) -> None:
    """SGD steps at the largest rate, and each weight then keeps its own share of that move."""
    before: list[torch.Tensor] = []

    def remember(*_: Any) -> None:
        scheduler._require_round(scheduler.round_index)
        before[:] = [tensor.clone() for tensor in weights]

    def shorten(*_: Any) -> None:
        if weights and (largest := scheduler.get_lr()[0]):
            shares = torch.tensor(scheduler.rates[scheduler.round_index], dtype=torch.float64) / largest
            for tensor, start, own in zip(weights, before, shares.split([w.numel() for w in weights]), strict=True):
                tensor.copy_(start.lerp(tensor, own.reshape(tensor.shape).to(tensor)))

    # A client may make a scheduler a round for one optimizer, and only the latest may act.
    for handle in getattr(optimizer, "_mfgfl_hooks", ()):
        handle.remove()
    optimizer._mfgfl_hooks = optimizer.register_step_pre_hook(remember), optimizer.register_step_post_hook(shorten)
