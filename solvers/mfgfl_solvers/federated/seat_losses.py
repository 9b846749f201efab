"""The model's losses at the seats of a cohort, as steps that can be differentiated.

The pullback of a gradient is the model's own Hessian product, so compiled and PyTorch models fit in.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from autograd.extend import defvjp, primitive

from mfgfl_solvers.models.formula_model import central_difference
from mfgfl_solvers.models.model import Batch, Model
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.streams import BATCH


class SeatLosses(NamedTuple):
    """Weights and directions are (replica, seat, weight)."""

    model: Model
    batch: Batch
    """With the replicas' seats one after another."""
    shape: tuple[int, ...]
    """Of all seats' weights."""
    busy: Integers | None = None
    """The seats to compute for, if not all. The others get zeros."""

    def value(self, weights: Floats) -> Floats:
        return _values(weights, self)

    def gradient(self, weights: Floats, purpose: int = BATCH) -> Floats:
        """A step has a batch of its own for each `purpose`."""
        return _gradients(self._at_each_seat(weights), self._for(purpose))

    def hessian_product(self, weights: Floats, directions: Floats, purpose: int = BATCH) -> Floats:
        return _hessian_products(self._at_each_seat(weights), self._at_each_seat(directions), self._for(purpose))

    def by_seat(self, compute: Callable[..., Floats], *arrays: Floats) -> Floats:
        """Call a method of the model, which takes arrays (point, weight) and a batch."""
        shape = arrays[0].shape
        points = [array.reshape(-1, shape[2]) for array in arrays]
        if self.busy is None:
            return compute(*points, self.batch).reshape(shape)
        out = np.zeros(points[0].shape, points[0].dtype)
        out[self.busy] = compute(*(own[self.busy] for own in points), self.batch.part(self.busy))
        return out.reshape(shape)

    def _at_each_seat(self, weights: Floats) -> Floats:
        """The kernels check no bounds, and a user's rule may pass any array."""
        replicas, _, size = self.shape
        if np.shape(weights) not in (self.shape, (replicas, 1, size)):
            raise ValueError(f"weights should be (replica, seat or 1, weight) = {self.shape}, not {np.shape(weights)}")
        return weights if weights.shape == self.shape else np.broadcast_to(weights, self.shape)

    def _for(self, purpose: int) -> "SeatLosses":
        return self if purpose == BATCH else self._replace(batch=self.batch._replace(purpose=purpose))


@primitive
def _values(weights: Floats, losses: SeatLosses) -> Floats:
    return losses.model.losses(weights.reshape(-1, weights.shape[2]), losses.batch).reshape(weights.shape[:2])


@primitive
def _gradients(weights: Floats, losses: SeatLosses) -> Floats:
    return losses.by_seat(losses.model.gradients, weights)


@primitive
def _hessian_products(weights: Floats, directions: Floats, losses: SeatLosses) -> Floats:
    return losses.by_seat(losses.model.hessian_products, weights, directions)


def _third_derivative(_: Floats, weights: Floats, directions: Floats, losses: SeatLosses) -> Any:
    """Only Per-FedAvg needs it, so a difference of Hessian products will do."""

    def compute(points: Floats, along: Floats, adjoint: Floats, batch: Batch) -> Floats:
        return central_difference(lambda near: losses.model.hessian_products(near, along, batch), points, adjoint)

    return lambda adjoint: losses.by_seat(compute, weights, directions, adjoint)


defvjp(
    _values,
    lambda _, weights, losses: lambda adjoint: adjoint[..., None] * _gradients(weights, losses._replace(busy=None)),
)
defvjp(_gradients, lambda _, weights, losses: lambda adjoint: _hessian_products(weights, adjoint, losses))
defvjp(
    _hessian_products,
    _third_derivative,
    lambda _, weights, directions, losses: lambda adjoint: _hessian_products(weights, adjoint, losses),
)
