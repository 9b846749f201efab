"""A module and its loss as functions of one flat vector of weights."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from mfgfl_solvers.runtime.arrays import Floats, Integers

Loss = Callable[[Any, Tensor], Tensor]

# Limits on the rows that go through the module at once, which bound the memory of their activations.
_MOST_ROWS = 2**14
_MOST_FLOPS = 2e8
# PyTorch counts nothing for embeddings and fused recurrent layers.
_FEWEST_FLOPS_AN_INPUT = 100


@dataclass(frozen=True)
class Form:
    """The type and the shape of a row in which a module takes its inputs, or a loss its targets."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    lookup: Floats | None = None
    """What the table's numbers stand for, if they are indices."""

    def of(self, numbers: Floats, rows: Integers) -> Tensor:
        values = numbers[rows] if self.lookup is None else self.lookup[numbers[rows].astype(np.int64)]
        return torch.from_numpy(values).to(self.dtype).reshape((*rows.shape, *self.shape))


def at_least_two(rows: Integers) -> Integers:
    """Repeat a lone row. The mean loss is the same, and a module's `squeeze()` then keeps the axis of the rows."""
    return rows.repeat(2, axis=-1) if rows.shape[-1] == 1 else rows


def copy_of(module: nn.Module) -> nn.Module:
    copied = copy.deepcopy(module)
    for parameter in copied.parameters():
        if not parameter.is_leaf:  # A TorchScript module's copy would pass its gradients on to the original.
            parameter.detach_().requires_grad_()
    return copied


class ModuleFunction:
    """Outputs, loss and derivatives at any flat vector of weights, by plain PyTorch on a copy of the module."""

    def __init__(self, module: nn.Module, loss: Loss, precision: torch.dtype) -> None:
        self.module = copy_of(module).to(precision)
        self.loss_function = copy.deepcopy(loss).to(precision) if isinstance(loss, nn.Module) else loss
        self.precision = precision
        self.trained = {name: value for name, value in self.module.named_parameters() if value.requires_grad}
        self.start = self.weights()

    def weights(self) -> Tensor:
        return torch.cat([value.detach().reshape(-1) for value in self.trained.values()])

    def outputs(self, weights: Tensor, x: Tensor) -> Any:
        with torch.no_grad():
            for parameter, value in zip(self.trained.values(), self._by_name(weights).values(), strict=True):
                parameter.copy_(value)
        # Some layers compute something else without gradients, and a user's code may write to its arguments.
        with torch.enable_grad():
            return self.module(x.clone())

    @torch.enable_grad()
    def loss(self, outputs: Any, y: Tensor) -> Tensor:
        return self.loss_function(outputs, y.clone()).squeeze()

    def gradient(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self._backward(self.loss(self.outputs(weights, x), y))

    @torch.enable_grad()
    def hessian_product(self, weights: Tensor, x: Tensor, y: Tensor, along: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):  # The fused attention has no second derivative.
            loss = self.loss(self.outputs(weights, x), y)
        parts = torch.autograd.grad(loss, list(self.trained.values()), create_graph=True, materialize_grads=True)
        return self._backward(torch.cat([part.to_dense().reshape(-1) for part in parts]) @ along)

    def flops_a_row(self, x: Tensor) -> float:
        counter = FlopCounterMode(display=False)
        with contextlib.suppress(RuntimeError), counter:  # It fails on a module that itself takes gradients.
            self.outputs(self.start, x)
        return max(counter.get_total_flops(), _FEWEST_FLOPS_AN_INPUT * x.numel()) / len(x)

    def _backward(self, value: Tensor) -> Tensor:
        """Unlike `autograd.grad`, `backward` raises at a layer that is differentiable only once."""
        self.module.zero_grad()
        if value.requires_grad:
            value.backward()
        parts = (torch.zeros_like(own) if own.grad is None else own.grad.to_dense() for own in self.trained.values())
        return torch.cat([part.reshape(-1) for part in parts])

    def _by_name(self, weights: Tensor) -> dict[str, Tensor]:
        parts = weights.split([value.numel() for value in self.trained.values()])
        return {name: part.reshape(own.shape) for (name, own), part in zip(self.trained.items(), parts, strict=True)}


class PureFunction(ModuleFunction):
    """A ModuleFunction by `torch.func`, so that `vmap` can run it on many points. Not every module allows that."""

    def outputs(self, weights: Tensor, x: Tensor) -> Any:
        return functional_call(self.module, self._by_name(weights), (x,))

    def gradient(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return grad(lambda own: self.loss(self.outputs(own, x), y))(weights)

    def hessian_product(self, weights: Tensor, x: Tensor, y: Tensor, along: Tensor) -> Tensor:
        return grad(lambda own: self.gradient(own, x, y) @ along)(weights)


def rows_at_once(flops_a_row: float) -> int:
    return int(np.clip(_MOST_FLOPS / flops_a_row, 2, _MOST_ROWS))
