"""Clipping and Gaussian noise (McMahan et al. 2018), as an aggregator:

u_k = (w_k − w) · min(1, C / |w_k − w|),    Δ = (Σ_k u_k + N(0, z² C² I)) / m
"""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.federated.rules import Aggregator, RoundWork
from mfgfl_solvers.runtime.arrays import Flags, Floats
from mfgfl_solvers.runtime.autodiff import untraced
from mfgfl_solvers.runtime.copies import add_normals
from mfgfl_solvers.runtime.streams import PRIVACY, draw_each


@dataclass(frozen=True)
class PrivateMean(Aggregator):
    clip: float
    noise_multiplier: float
    expected_cohort: int
    """m. The drawn size would tell who took part."""

    def aggregate(self, work: RoundWork) -> Floats:
        return self.noisy_mean(work.updates, simulated_normals(work.cohort, work.updates.shape[2]))

    def noisy_mean(self, updates: Floats, normals: Floats) -> Floats:
        """From (replica, seat, weight), with any number of seats, and standard normal draws (replica, weight)."""
        total = np.sum(self.clipped(updates), axis=1)
        return (total + self.noise_multiplier * self.clip * normals) / self.expected_cohort

    def clipped(self, updates: Floats) -> Floats:
        """An update that is not finite counts as 0."""
        directions, scales = _directions_and_scales(updates)
        lengths = np.sqrt(np.maximum(np.sum(directions * directions, axis=2, keepdims=True), 0.5))
        return directions * np.minimum(scales, self.clip / lengths)

    def is_clipped(self, updates: Floats) -> Flags:
        """(replica, seat)"""
        return ~(np.linalg.norm(updates.astype(float), axis=2) <= self.clip)


def _directions_and_scales(updates: Floats) -> tuple[Floats, Floats]:
    """Their product is the update. A direction's largest entry is ±1 or 0, so its length cannot overflow."""
    scales = np.abs(untraced(updates)).max(axis=2, keepdims=True, initial=0.0).astype(float)
    is_finite = np.isfinite(scales)
    scales = np.where(is_finite & (scales > 0), scales, np.finfo(float).tiny ** 0.25)
    return (updates if is_finite.all() else np.where(is_finite, updates, 0.0)) / scales, scales


def simulated_normals(cohort: Cohort, weights: int) -> Floats:
    """(replica, weight). They follow from the run's seed, so they keep no secret."""
    normals = np.zeros((len(cohort.streams), weights))
    add_normals(draw_each(cohort.streams[:, 0], PRIVACY), None, 0, np.ones(normals.shape), normals)
    return normals
