"""A client's learning rates from an exported plan."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from mfgfl.bridges.rates_file import PLAIN_STEP_ALGORITHMS, RatesFile
from mfgfl.errors import InputError
from mfgfl.warnings import log_warning


class PlannedLR(torch.optim.lr_scheduler.LRScheduler):
    """Gives plain SGD the rate that the file of `mfgfl export` has for `client` in each round.

    It starts at `round_index`, counted from 0. Call `step()` after each round, also one that the client sits out.
    A diagonal plan has a rate for each weight, and needs `weights`: the model's tensors, or views of them, whose
    entries are in the order of the file's `parameters`. For a built-in model in an `nn.Linear`, that is
    `[model.bias, model.weight.T]`. For a plan of a `TorchModel`, it is the trained ones of `model.parameters()`.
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
        if plan.algorithm not in PLAIN_STEP_ALGORITHMS:
            raise InputError(
                f"The plan is for {plan.algorithm}, and PlannedLR runs only {', '.join(PLAIN_STEP_ALGORITHMS)}. "
                "Export a contender of one of these, or train with mfgfl.bridges.flower.train_locally, which also runs "
                "SCAFFOLD."
            )
        self.rates = plan.rates_of(str(client))
        self._require_round(round_index)
        if plan.is_diagonal:
            _require_plans_order(plan, [tensor.numel() for tensor in weights])
        if round_index == 0:
            for need in _other_needs(plan):
                log_warning(f"These rates need {need}")
        if plan.privacy:  # This warns in any round, since a private run seldom draws a client for its first.
            log_warning(
                "PlannedLR sets only the rates of this private plan. The run is NOT private unless its "
                "server samples, clips and adds noise as the file's notes say, which PlannedStrategy does."
            )
        self._first_round = round_index
        super().__init__(optimizer)
        # The hooks stay outside the attributes, which `state_dict` saves.
        _replace_hooks(optimizer, self, [tensor.detach() for tensor in weights] if plan.is_diagonal else [])

    @property
    def round_index(self) -> int:
        return self._first_round + self.last_epoch

    def get_lr(self) -> list[float]:
        """The round's rate, or a diagonal plan's largest. It is 0 after the last round, when steps are refused."""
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


def _require_plans_order(plan: RatesFile, sizes: list[int]) -> None:
    """A module's weights are named after its tensors, so there a wrong order can show."""
    planned = list(Counter(name.partition("[")[0] for name in plan.parameters).values())
    is_reordered = plan.is_of_module and sizes != planned and sorted(sizes) == sorted(planned)
    if is_reordered or sum(sizes) != len(plan.parameters):
        names = ", ".join(plan.parameters[:6]) + ", …" * (len(plan.parameters) > 6)
        example = "list(model.parameters())" if plan.is_of_module else "[model.bias, model.weight.T]"
        raise InputError(
            f"The plan has a rate for each of {len(plan.parameters)} weights ({names}), and `weights` holds "
            f"{'them in another order' if is_reordered else sum(sizes)}. Give the model's tensors in that order, as in "
            f'weights={example}, or solve with control.shape = "scalar".'
        )


def _other_needs(plan: RatesFile) -> Iterator[str]:
    if plan.moves_server:
        yield (
            "the plan's server rule too, with its server_step and server_momentum. PlannedStrategy applies it, and a "
            "server of your own must, as the file's notes say."
        )
    if plan.algorithm == "fedprox" and (pull := plan.constants["proximal"][0]):
        yield f"FedProx's term in your loss: {pull:g}/2 times the squared distance from the server's weights."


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
