"""A module's losses and derivatives for many weight vectors at once, by `torch.func`."""

import copy
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from mfgfl_solvers.models.batches import ClientTable, RowSets
from mfgfl_solvers.runtime.arrays import Floats, Integers

# Of the rows that go through the module at once, which bounds the memory of their activations.
_MOST_ROWS, _MOST_FLOPS, _MOST_WEIGHTS = 2**14, 2e8, 2**23


class TargetForm(Enum):
    """How a loss wants its targets."""

    INDICES = auto()
    FLAT = auto()
    COLUMN = auto()

    def of(self, targets: Tensor) -> Tensor:
        return targets.long() if self is self.INDICES else targets[:, None] if self is self.COLUMN else targets


class ModuleFunction:
    """A module as a function of one flat vector of weights. Batched arguments have a first axis of points."""

    def __init__(self, module: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], precision: str) -> None:
        self.module = copy.deepcopy(module).to(getattr(torch, precision))
        self.loss: Any = copy.deepcopy(loss).to(getattr(torch, precision)) if isinstance(loss, nn.Module) else loss
        trained = {name: value.detach() for name, value in self.module.named_parameters() if value.requires_grad}
        self.shapes = {name: value.shape for name, value in trained.items()}
        self.start = torch.cat([value.reshape(-1) for value in trained.values()])

    def outputs(self, weights: Tensor, x: Tensor) -> Tensor:
        parts = weights.split([shape.numel() for shape in self.shapes.values()])
        named = {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}
        return functional_call(self.module, named, (x,))

    def gradients(self, form: TargetForm, weights: Tensor, x: Tensor, y: Tensor, along: Tensor | None) -> Tensor:
        gradient = grad(lambda own, x, y: self.loss(self.outputs(own, x), form.of(y)))
        if along is None:
            return _over_points(gradient, weights, x, y)
        return _over_points(grad(lambda own, x, y, along: gradient(own, x, y) @ along), weights, x, y, along)


def _over_points(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """One point alone gets PyTorch's plain kernels, which are faster than the batched ones."""
    return vmap(function)(*arguments) if len(arguments[0]) > 1 else function(*(own[0] for own in arguments))[None]


class TorchPredictor:
    is_thread_safe, seconds_a_call = False, 1e-3

    def __init__(
        self, function: ModuleFunction, form: TargetForm, row: Tensor, classifies: bool, penalty: Floats
    ) -> None:
        """`row` is a batch of one input."""
        self._function, self._form, self._input_shape = function, form, row.shape[1:]
        self.classifies, self.penalty = classifies, penalty.astype(function.start.numpy().dtype)
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            function.module(row.to(function.start.dtype))
        flops = max(counter.get_total_flops(), 1)
        self.seconds_a_row = 2e-7 + 4e-10 * flops
        self._most_rows = int(np.clip(_MOST_FLOPS / flops, 1, _MOST_ROWS))

    @torch.no_grad()
    def totals(self, table: ClientTable, sets: RowSets, weights: Floats) -> Floats:
        out = np.zeros((sets.first.size, 4))
        for chosen, x, y in self._pieces(table, sets):
            out[chosen] += _over_points(self._totals, self._tensor(weights[chosen % len(weights)]), x, y).numpy()
        return out.T

    def gradients(self, table: ClientTable, sets: RowSets, weights: Floats, along: Floats | None = None) -> Floats:
        out, counts = np.zeros((sets.first.size, weights.shape[1]), self.penalty.dtype), sets.last - sets.first
        for chosen, x, y in self._pieces(table, sets):
            points = chosen % len(weights)
            directions = None if along is None else self._tensor(along[points])
            found = (
                self._function.gradients(self._form, self._tensor(weights[points]), x, y, directions).detach().numpy()
            )
            if self.penalty.size:
                found = found + self.penalty * (weights if along is None else along)[points]
            out[chosen] += found * (y.shape[1] / counts[chosen, None])
        return out

    def _tensor(self, values: Floats) -> Tensor:
        return torch.from_numpy(values.astype(self.penalty.dtype, copy=False))

    def _pieces(self, table: ClientTable, sets: RowSets) -> Iterator[tuple[Integers, Tensor, Tensor]]:
        """Sets of one size go together, as far as they fit, and a set that is too large goes in parts."""
        counts = sets.last - sets.first
        for count in np.unique(counts[counts > 0]).tolist():
            alike = np.flatnonzero(counts == count)
            at_once = max(1, min(self._most_rows // count, _MOST_WEIGHTS // self._function.start.numel()))
            for chosen in np.array_split(alike, -(-alike.size // at_once)):
                for places in np.array_split(np.arange(count), -(-count // self._most_rows)):
                    rows = sets.rows[sets.first[chosen, None] + places]
                    x = self._tensor(table.features[rows]).reshape(*rows.shape, *self._input_shape)
                    yield chosen, x, self._tensor(table.targets[sets.flipped[chosen, None], rows])

    def _totals(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        outputs = self._function.outputs(weights, x)
        loss, values = self._function.loss(outputs, self._form.of(y)) * len(y), outputs.reshape(len(y), -1)
        if not self.classifies:
            errors = (values[:, 0] - y).abs()
            return torch.stack([loss, errors.square().sum(), errors.sum(), (errors / y.abs()).sum()])
        logits = values if values.shape[1] > 1 else torch.cat([torch.zeros_like(values), values], dim=1)
        mistakes = (logits.argmax(dim=1) != y).sum().to(loss.dtype)
        return torch.stack([loss, functional.cross_entropy(logits, y.long(), reduction="sum"), mistakes, 0 * mistakes])
