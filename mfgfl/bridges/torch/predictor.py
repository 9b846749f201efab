"""A module's losses and derivatives for many weight vectors: by `vmap` where that is right, and else in a loop."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap

from mfgfl.bridges.torch.function import ModuleFunction, PureFunction, at_least_two, rows_at_once
from mfgfl.bridges.torch.probe import Probe, agree, described, refusal
from mfgfl.bridges.torch.scores import Scores
from mfgfl_solvers.models.batches import ClientTable, RowSets
from mfgfl_solvers.runtime.arrays import Floats, Integers

# The most weights, summed over the points that go through the module at once.
_MOST_WEIGHTS = 2**23


class _OverPoints:
    """Computes one quantity for many points, which lie along the first axis of each argument."""

    def __init__(self, probe: Probe, method: Callable[[ModuleFunction], Callable[..., Tensor]], *more: Tensor) -> None:
        self._function = probe.function
        self._method = method
        self._trial = probe.weights, probe.x, probe.y, *more

    def __call__(self, *arguments: Tensor) -> Floats:
        # One point alone gets PyTorch's plain kernels, which are faster than the batched ones.
        batched = self._batched if len(arguments[0]) > 1 else None
        return (batched or self._looped)(*arguments).detach().numpy()

    def _looped(self, *arguments: Tensor) -> Tensor:
        return torch.stack([self._method(self._function)(*own).detach() for own in zip(*arguments, strict=True)])

    @cached_property
    def _batched(self) -> Callable[..., Tensor] | None:
        """The `vmap` of the quantity, or None unless it agrees with the loop on two trial points."""
        plain = self._function
        arguments = [torch.stack([own, own.flip(0) if index else plain.start]) for index, own in enumerate(self._trial)]
        expected = self._looped(*arguments)
        try:
            # PyTorch warns where `vmap` would itself loop.
            with warnings.catch_warnings(record=True, action="always") as warned:
                batched = vmap(self._method(PureFunction(plain.module, plain.loss_function, plain.precision)))
                return batched if agree(expected, batched(*arguments)) and not warned else None
        except Exception:  # Such as a recurrent layer, or a branch on a value.
            return None


class TorchPredictor:
    is_thread_safe = False
    seconds_a_call = 1e-3

    def __init__(self, probe: Probe, scores: Scores, penalty: Floats) -> None:
        self._probe = probe
        self._scores = scores
        self.classifies = scores.classifies
        self.penalty = penalty
        flops = probe.function.flops_a_row(probe.x)
        self.seconds_a_row = 2e-7 + 4e-10 * flops
        self._most_rows = rows_at_once(flops)
        self._means = _OverPoints(probe, lambda function: partial(self._means_at, function))
        self._gradients = _OverPoints(probe, lambda function: function.gradient)

    def without_penalty(self) -> "TorchPredictor":
        return TorchPredictor(self._probe, self._scores, self.penalty[:0])

    def totals(self, table: ClientTable, sets: RowSets, weights: Floats) -> Floats:
        out = np.zeros((sets.first.size, 4))
        for chosen, count, x, y in self._pieces(table, sets):
            out[chosen] += count * self._means(self._tensor(weights[chosen % len(weights)]), x, y)
        return out.T

    def gradients(self, table: ClientTable, sets: RowSets, weights: Floats, along: Floats | None = None) -> Floats:
        out = np.zeros((sets.first.size, weights.shape[1]), self.penalty.dtype)
        counts = sets.last - sets.first
        for chosen, count, x, y in self._pieces(table, sets):
            points = chosen % len(weights)
            if along is None:
                found = self._gradients(self._tensor(weights[points]), x, y)
            else:
                found = self._hessian_products(self._tensor(weights[points]), x, y, self._tensor(along[points]))
            if self.penalty.size:
                found = found + self.penalty * (weights if along is None else along)[points]
            out[chosen] += found * (count / counts[chosen, None])
        return out

    @cached_property
    def _hessian_products(self) -> _OverPoints:
        probe = self._probe
        try:
            probe.function.hessian_product(probe.weights, probe.x, probe.y, probe.weights)
        except RuntimeError as error:
            raise refusal(
                "plans and Per-FedAvg need second derivatives, which PyTorch lacks for this module. Use `train` with "
                f"another algorithm, or replace the layer, as EmbeddingBag by a dense Embedding. {described(error)}"
            ) from error
        return _OverPoints(probe, lambda function: function.hessian_product, probe.weights)

    def _tensor(self, values: Floats) -> Tensor:
        return torch.from_numpy(values).to(self._probe.function.precision)

    def _pieces(self, table: ClientTable, sets: RowSets) -> Iterator[tuple[Integers, int, Tensor, Tensor]]:
        """Batches as (sets, rows a set, inputs, targets). Sets of one size go together, and large ones in parts."""
        probe = self._probe
        counts = sets.last - sets.first
        for count in np.unique(counts[counts > 0]).tolist():
            alike = np.flatnonzero(counts == count)
            at_once = max(1, min(self._most_rows // count, _MOST_WEIGHTS // probe.weights.numel()))
            for chosen in np.array_split(alike, -(-alike.size // at_once)):
                for places in np.array_split(np.arange(count), -(-count // self._most_rows)):
                    rows = sets.rows[sets.first[chosen, None] + at_least_two(places)]
                    cells = sets.flipped[chosen, None] * len(table.features) + rows
                    y = probe.target_form.of(table.targets.reshape(-1), cells)
                    yield chosen, len(places), probe.input_form.of(table.features, rows), y

    def _means_at(self, function: ModuleFunction, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        outputs = function.outputs(weights, x)
        with torch.no_grad():
            scores = self._scores.means(outputs, y.to(function.precision))
        return torch.stack([function.loss(outputs, y), *scores]).double()
