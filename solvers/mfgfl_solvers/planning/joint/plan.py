"""A joint plan, what it costs, and the variables in which it is searched."""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavgm import ServerMomentum
from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.federated.rules import Algorithm, ClientRule, MomentumForm
from mfgfl_solvers.runtime.arrays import Floats, Integers

MOST_MOMENTUM = 0.99
_LOG_STEP_REACH = 7.0


class Plan(NamedTuple):
    """Or a gradient in one."""

    rates: Floats
    """(round, type, weight or 1): Λ."""
    steps: Floats
    momenta: Floats
    """(round,): s and β."""

    def rate_table(self, kinds: Integers) -> RateTable:
        return RateTable(np.ascontiguousarray(self.rates), kinds)

    def algorithm(self, client: ClientRule) -> Algorithm:
        return Algorithm(client, ServerMomentum(MomentumForm(self.steps, self.momenta)))


class RunCost(NamedTuple):
    """Σ_t risk_weights_t E L*(w_t), plus the types' mean effort."""

    risk_weights: Floats
    """(round,), from the start to the end."""
    effort: float
    """For one round."""
    reference: Floats
    """(weight,)"""
    shares: Floats
    """(type,)"""

    def efforts(self, rates: Floats) -> Floats:
        """(type,)"""
        if not self.effort:
            return np.zeros(rates.shape[1])
        return 0.5 * self.effort * np.sum((rates - self.reference) ** 2, axis=(0, 2))

    def effort_gradient(self, rates: Floats) -> Floats:
        if not self.effort:
            return np.zeros(rates.shape)
        return tied(self.effort * self.shares[:, None] * (rates - self.reference), rates)


def tied(by_weight: Floats, rates: Floats) -> Floats:
    """A gradient by weight, as one in `rates`, which may have one entry for all weights."""
    return by_weight if rates.shape[-1] > 1 else by_weight.sum(axis=-1, keepdims=True)


class Freedom(NamedTuple):
    """What a plan may choose."""

    lowest: Floats
    highest: Floats
    """(type, weight or 1)"""
    influence: Floats
    """(type,): its mean weight in the server's average."""
    plans_server: bool


class Variables:
    """A plan near `start` as one vector, in units that make the entries about equally steep.

    The entries are each round's rates, the logarithms of its server step, and its momentum. If `is_shared`, all of a
    round's rates are one number, which each type clips to its own bounds.
    """

    def __init__(self, start: Plan, freedom: Freedom, is_shared: bool) -> None:
        self._start, self._freedom, self._is_shared = start, freedom, is_shared
        lowest, highest, share = freedom.lowest, freedom.highest, freedom.influence[:, None] / freedom.lowest.shape[1]
        means = np.sum(share * np.abs(start.rates), axis=(1, 2), keepdims=True)
        unit = np.maximum(means, 0.1 * means.mean() or 0.1 * np.max(highest - lowest) or 1.0)
        rates = start.rates
        if is_shared:
            rates = rates.max(axis=(1, 2), keepdims=True)
            lowest, highest, share = lowest.min(keepdims=True), highest.max(keepdims=True), np.ones((1, 1))
        self._shape, rounds, reach = rates.shape, len(rates), float(freedom.plans_server)
        log_steps, momenta = np.log(start.steps), start.momenta
        self.first = self._joined(rates, log_steps, momenta)
        self.lowest = self._joined(lowest, log_steps - reach * _LOG_STEP_REACH, momenta * (1 - reach))
        self.highest = self._joined(
            highest, log_steps + reach * _LOG_STEP_REACH, np.full(rounds, MOST_MOMENTUM) if reach else momenta
        )
        self.units = self._joined(unit, np.ones(rounds), np.full(rounds, 0.5))
        """How far each entry may plausibly move."""
        self.importance = self._joined(share.clip(1e-12), np.ones(rounds), np.ones(rounds))
        """The share of a round that each entry bears on."""

    def plan_at(self, point: Floats) -> Plan:
        rates, log_steps, momenta = np.split(point, [-2 * self._shape[0], -self._shape[0]])
        rates = np.clip(rates.reshape(self._shape), self._freedom.lowest, self._freedom.highest)
        return Plan(rates, np.exp(log_steps) if self._freedom.plans_server else self._start.steps, momenta.copy())

    def gradient_at(self, point: Floats, plan: Plan, gradient: Plan) -> Floats:
        of_rates = gradient.rates
        if self._is_shared:
            is_unclipped = plan.rates == point[: self._shape[0], None, None]
            of_rates = np.sum(of_rates * is_unclipped, axis=(1, 2), keepdims=True)
        return self._joined(of_rates, gradient.steps * plan.steps, gradient.momenta)

    def _joined(self, rates: Floats, log_steps: Floats, momenta: Floats) -> Floats:
        return np.concatenate([np.broadcast_to(rates, self._shape).ravel(), log_steps, momenta])
