"""What a general noise adds to the weights in a local step. Arrays are (point, weight)."""

import math
from typing import NamedTuple

import numpy as np
from autograd.extend import defvjp, primitive

from mfgfl_solvers.models.formula_model import central_difference
from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.noise import GeneralNoise, NoiseSource, factor_at
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.copies import add_normals

# A run that gets this far has diverged, and it is not the callable's fault if it overflows there.
_RUNAWAY = 1e30


class Kicks(NamedTuple):
    noise: GeneralNoise
    """By the model's clients."""
    dt: float

    def at(self, batch: Batch, weights: Floats) -> Floats:
        """σ(t, w) ΔW, from the weights before the step. The batch fixes the draws."""
        return _differentiable(weights, self, batch)

    def computed(self, batch: Batch, weights: Floats) -> Floats:
        kicks = np.zeros(weights.shape)
        source_of = self.noise.source_of[batch.clients]
        source_of[~(np.abs(weights).max(axis=1) < _RUNAWAY)] = -1
        for index, source in enumerate(self.noise.sources):
            is_own = source_of == index
            for clock in np.unique(batch.clock[is_own]).tolist():
                own = np.flatnonzero(is_own & (batch.clock == clock))
                kicks[own] = self._from(source, clock, batch.part(own), weights[own])
        return kicks

    def pulled_back(self, batch: Batch, weights: Floats, adjoint: Floats) -> Floats:
        """The gradient of `at` · `adjoint` in the weights. A callable is differenced along each weight in turn."""
        gradient = np.zeros(weights.shape)
        for axis in range(0 if self.noise.is_constant else weights.shape[1]):
            slope = central_difference(lambda points: self.at(batch, points), weights, np.eye(1, len(weights.T), axis))
            gradient[:, axis] = np.vecdot(slope, adjoint)
        return gradient

    def _from(self, source: NoiseSource, clock: int, batch: Batch, weights: Floats) -> Floats:
        assert batch.streams is not None
        factor = factor_at(source, clock * self.dt, weights.astype(float, copy=False))
        draws = np.zeros((len(weights), factor.shape[-1]))
        add_normals(batch.streams, batch.copies, batch.step, np.full(draws.shape, math.sqrt(self.dt)), draws)
        return factor * draws if factor.ndim == 2 else np.einsum("...wm,...m->...w", factor, draws)


@primitive
def _differentiable(weights: Floats, kicks: Kicks, batch: Batch) -> Floats:
    return kicks.computed(batch, weights)


defvjp(_differentiable, lambda _, weights, kicks, batch: lambda adjoint: kicks.pulled_back(batch, weights, adjoint))
