"""Trying a module and its loss on a few rows, and what such a trial can find wrong with them."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mfgfl.bridges.torch.function import Form, ModuleFunction, at_least_two, rows_at_once
from mfgfl.errors import InputError
from mfgfl.game.user_model import Examples
from mfgfl_solvers.runtime.arrays import Floats, Integers

_FEWEST_ROWS = 7
_MOST_CLASSES = 64
_FEWEST_PARTS = 4
_ROUNDING = {torch.float64: 1e-5, torch.float32: 1e-3}

_NO_MEAN = (
    'the loss should return one number, the plain mean of its rows\' losses. Use reduction="mean". '
    'For class weights or ignore_index, return the mean of the loss with reduction="none".'
)


def refusal(problem: str) -> InputError:
    return InputError(f"TorchModel: {problem}")


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}"


def probe_rows(examples: Examples) -> Integers:
    """A few rows to try: one of each class, or else a range of targets from the least to the largest."""
    targets = examples.splits[0][1]
    firsts = np.unique(targets, return_index=True)[1]
    count = min(len(firsts), _MOST_CLASSES if examples.classes else _FEWEST_ROWS - 2)
    spread = np.linspace(0, len(targets) - 1, max(_FEWEST_ROWS - count, 2)).astype(int)
    return np.concatenate([firsts[np.linspace(0, len(firsts) - 1, count).astype(int)], spread])


@dataclass(frozen=True)
class Probe:
    """One way to call the module and its loss."""

    function: ModuleFunction
    input_form: Form
    target_form: Form
    x: Tensor
    y: Tensor

    @cached_property
    def weights(self) -> Tensor:
        return _nudged_start(self.function, self.x)

    @cached_property
    def loss(self) -> Tensor:
        return self._loss_at(self.weights, self.x, self.y)

    @cached_property
    def mixing(self) -> float:
        """How far the batch's loss and gradient are from the means of its rows' own, relative to those."""
        return np.inf if self.loss.ndim else max(self._gap(self._loss_at), self._gap(self.function.gradient))

    @property
    def is_mean(self) -> bool:
        return self.mixing <= _ROUNDING[self.function.precision]

    def why_no_mean(self) -> str:
        if self.loss.ndim:
            return _NO_MEAN
        if not (self.loss.isfinite() and self.function.gradient(self.weights, self.x, self.y).isfinite().all()):
            return "the loss or its gradient is not finite at the start. Check the weights, and the features' scale."
        if not agree(self.loss, self._loss_at(self.weights, self.x, self.y)):
            return "the loss is random, so a seed could not fix the run. Draw its random numbers into the table."
        whole, last = (self.function.outputs(self.weights, x) for x in (self.x, self.x[[-1, -1]]))
        if isinstance(whole, Tensor) and whole.ndim and not agree(whole[-1], last[0]):
            return (
                "a row's output depends on the other rows of its batch, so a client has no loss that is a mean over "
                "its rows. For BatchNorm, use GroupNorm or LayerNorm. In recurrent and attention layers, set "
                "batch_first=True."
            )
        if self._gap(self._loss_at) <= _ROUNDING[self.function.precision]:
            return (
                "the batch's gradient is not the mean of its rows' own, as with an Embedding's scale_grad_by_freq "
                "or a hook that clips it. Leave that out."
            )
        return _NO_MEAN

    def require_own_weights(self) -> None:
        """Refuse a loss that reaches a parameter outside the module's copy, which training would not move."""
        own = set(map(id, self.function.trained.values()))
        pending = [self.loss.grad_fn]
        seen = set()
        if self.loss.grad_fn is None:
            raise refusal("the loss has no gradient. Remove any detach(), argmax or no_grad() on the way to it.")
        while pending:
            if (node := pending.pop()) is None or node in seen:
                continue
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), nn.Parameter) and id(leaf) not in own:
                raise refusal(
                    "the loss depends on a parameter other than through the module's own layers, as by a closure or "
                    "a plain list. Register it in the module and return what the loss needs, or freeze it. For "
                    "weight decay, set data.l2."
                )

    def require_mean_on(self, inputs: Floats, targets: Floats) -> None:
        """Check the mean on all rows, batched in two ways, since a rare row may be out of range or weigh more."""
        count = len(targets)
        parts = max(min(_FEWEST_PARTS, count), -(-count // rows_at_once(self.function.flops_a_row(self.x))))
        shares = np.array([len(rows) for rows in np.array_split(targets, parts)]) / count
        orders = np.argsort(targets, kind="stable"), np.random.default_rng(0).permutation(count)
        losses = np.array(
            [[self._loss_on(inputs, targets, rows) for rows in np.array_split(own, parts)] for own in orders]
        )
        tolerance = _ROUNDING[self.function.precision] / 10 * np.abs(losses).mean()
        if not np.isfinite(losses).all():
            raise refusal(f"some rows' loss is not finite at the start. Check their values. Also, {_NO_MEAN}")
        if np.ptp(losses @ shares) > tolerance:
            raise refusal(_NO_MEAN)

    def _loss_at(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self.function.loss(self.function.outputs(weights, x), y)

    def _gap(self, measure: Callable[[Tensor, Tensor, Tensor], Tensor]) -> float:
        """The relative distance between a measure of the whole batch and the mean of that of its single rows."""
        gap = measure(self.weights, self.x, self.y).detach().double()
        size = 1e-300
        for row in range(len(self.x)):
            own = measure(self.weights, self.x[[row, row]], self.y[[row, row]]).detach().double() / len(self.x)
            gap = gap - own
            size += float(own.norm())
        return float(gap.norm()) / size if gap.isfinite().all() else np.inf

    def _loss_on(self, inputs: Floats, targets: Floats, rows: Integers) -> float:
        x = self.input_form.of(inputs, at_least_two(rows))
        y = self.target_form.of(targets, at_least_two(rows))
        try:
            return self._loss_at(self.weights, x, y).item()
        except Exception as error:  # The user's code may raise anything.
            raise refusal(
                "the module or its loss fails on some of the table's rows. Check that every token and class is in "
                f"its range. {described(error)}"
            ) from error


def _nudged_start(function: ModuleFunction, x: Tensor) -> Tensor:
    """Weights near the module's start. At a start of all zeros, any mixing of rows would be hidden."""
    start = function.start
    noise = _noise(start)
    return torch.where(start == 0, 0.1 * noise / max(1.0, x.double().abs().max().item()), start * (1 + 0.05 * noise))


def pure_outputs(function: ModuleFunction, x: Tensor) -> Any:
    """Refuses a module whose outputs depend on more than its weights and inputs."""
    weights = _nudged_start(function, x)
    random_state = torch.get_rng_state()
    before = {name: buffer.clone() for name, buffer in function.module.named_buffers()}
    outputs = function.outputs(weights, x)
    again = function.outputs(weights, x)
    for name, buffer in function.module.named_buffers():
        if name not in before or not torch.equal(buffer, before[name]):
            raise refusal(
                f"the module's buffer '{name}' changes as it runs, as BatchNorm's statistics do, and clients "
                "exchange only weights. Use GroupNorm or LayerNorm, or freeze it with module.eval()."
            )
    differs = isinstance(outputs, Tensor) and not torch.equal(outputs.nan_to_num(), again.nan_to_num())
    if differs or not torch.equal(random_state, torch.get_rng_state()):
        raise refusal(
            "the module gives two answers for one input, as Dropout does, so a seed could not fix the run. "
            "Call module.eval() first, and carry no state from one batch to the next."
        )
    extreme = 1e3 * _noise(weights)
    with contextlib.suppress(Exception):  # The module need not run so far out.
        function.outputs(extreme, x)
    if not torch.equal(function.weights(), extreme):
        raise refusal(
            "the module changes its own weights as it runs, as an Embedding's max_norm does. Leave that out, or "
            "compute the bounded weights without storing them."
        )
    return outputs


def agree(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors are equal, within a tolerance well above the rounding of float32."""
    size = first.detach().nan_to_num(0, 0, 0).abs().max().item()
    return first.shape == second.shape and torch.allclose(first, second.to(first), 1e-4, 1e-5 * size, equal_nan=True)


def _noise(like: Tensor) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(like.shape)).to(like)
