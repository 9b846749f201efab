"""How free a plan is, and the variables in which it is searched.

Λ = (start + unit · curve) · exp(column's variable), and a constant is start · exp(curve). A curve is a line through
the variables at its knots. All variables are 0 at the start.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.autodiff import inner_product, value_and_gradient

# A variable at its bound must keep its gradient, even if rounding carries the rate past it.
_ROUNDING = 1e-9
_COLUMN_REACH = 7.0


class Range(NamedTuple):
    """A setting's logarithmic range. A search starts between `low` and `high`, and may reach `least` and `most`."""

    low: float
    high: float
    least: float
    most: float
    is_of_complement: bool = False
    """Whether the four numbers are of 1 − the setting, as suits a momentum."""

    def positive(self, values: Any) -> Any:
        """The setting, or 1 − the setting if the range is of that. The map is its own inverse."""
        return 1 - values if self.is_of_complement else values


class Freedom(NamedTuple):
    """What a search may change."""

    lowest: Floats
    highest: Floats
    """(type, weight or 1): the bounds of the rates."""
    influence: Floats
    """(type,): about how much of the cost each bears on."""
    constants: Mapping[str, Range]
    knots: int | None = None
    """A change is a line through so many knots, which crowd at the run's ends. By default each round is free."""
    by_type: bool = True
    by_weight: bool = True
    """Whether each has a curve of its own, where the bounds have that axis."""
    columns: Integers | None = None
    """(weight,): groups of weights, whose rates each get one factor for all rounds."""


class _Block(NamedTuple):
    """Some variables, which are all 0 at the start."""

    lowest: Floats
    highest: Floats
    importance: Floats


class Variables:
    """A change to the plan `start` as one vector, in units of how far each entry may plausibly move."""

    def __init__(self, start: Plan, freedom: Freedom, unit: Floats | None = None) -> None:
        """The `unit` of the rates is by default their usual size in each round."""
        self._start = start
        self._freedom = freedom
        self._knots, self._basis = _knots_and_basis(len(start.rates), freedom.knots)
        self._spans = np.ones(self._knots.size) if self._basis is None else self._basis.sum(axis=0)
        unit = _rate_unit(start.rates, freedom) if unit is None else np.where(unit > 0, unit, 1.0) + 0 * start.rates
        self._rate_unit = unit
        self._blocks = {"rates": self._rate_block(), **{name: self._constant_block(name) for name in freedom.constants}}
        if freedom.columns is not None:
            sizes = np.bincount(freedom.columns).clip(1)
            reach = np.full(sizes.size, _COLUMN_REACH)
            self._blocks["columns"] = _Block(-reach, reach, len(start.rates) * sizes / sizes.sum())
        self.lowest, self.highest, self.importance = (
            np.concatenate([values.ravel() for values in part]) for part in zip(*self._blocks.values(), strict=True)
        )

    def plan_at(self, point: Floats, slack: float = 0.0) -> Plan:
        freedom = self._freedom
        ends = np.cumsum([block.lowest.size for block in self._blocks.values()])
        change = {
            name: point[end - block.lowest.size : end].reshape(block.lowest.shape)
            for (name, block), end in zip(self._blocks.items(), ends, strict=True)
        }
        rates = self._start.rates + self._rate_unit * self._by_round(change["rates"])
        if freedom.columns is not None:
            rates = rates * np.exp(change["columns"])[freedom.columns]
        rates = np.clip(rates, freedom.lowest - slack * self._rate_unit, freedom.highest + slack * self._rate_unit)
        constants = dict(self._start.constants)
        for name, bounds in freedom.constants.items():
            factors = np.exp(self._by_round(change[name]) if constants[name].size > 1 else change[name])
            values = bounds.positive(constants[name]) * factors
            constants[name] = bounds.positive(np.clip(values, bounds.least * (1 - slack), bounds.most * (1 + slack)))
        return Plan(rates, constants)

    def gradient_at(self, point: Floats, of_plan: Plan) -> Floats:
        return value_and_gradient(lambda own: inner_product(of_plan, self.plan_at(own, _ROUNDING)), point)[1]

    def _by_round(self, at_knots: Floats) -> Floats:
        return at_knots if self._basis is None else np.tensordot(self._basis, at_knots, 1)

    def _rate_block(self) -> _Block:
        freedom = self._freedom
        rates = self._start.rates[self._knots]
        unit = self._rate_unit[self._knots]
        shares = self._spans[:, None, None] * freedom.influence.clip(1e-12)[:, None] / rates.shape[2]
        lowest, highest, shares = np.broadcast_arrays(
            (freedom.lowest - rates) / unit, (freedom.highest - rates) / unit, shares
        )
        tied = tuple(axis for axis, is_free in ((1, freedom.by_type), (2, freedom.by_weight)) if not is_free)
        return _Block(
            lowest.min(tied, keepdims=True), highest.max(tied, keepdims=True), shares.sum(tied, keepdims=True)
        )

    def _constant_block(self, name: str) -> _Block:
        bounds = self._freedom.constants[name]
        values = bounds.positive(self._start.constants[name])
        spans = self._spans if values.size > 1 else self._spans.sum(keepdims=True)
        at_knots = values[self._knots] if values.size > 1 else values
        return _Block(np.log(bounds.least / at_knots).clip(max=0), np.log(bounds.most / at_knots).clip(min=0), spans)


def _rate_unit(rates: Floats, freedom: Freedom) -> Floats:
    """(round, 1, weight or 1): the usual size of a rate. Only factors by column make it differ between weights."""
    sizes = np.average(np.abs(rates), axis=1, weights=freedom.influence.clip(1e-12), keepdims=True)
    if freedom.by_weight:
        sizes = sizes.mean(axis=2, keepdims=True)
    if sizes.any(axis=0).all():
        return np.maximum(sizes, 0.1 * sizes.mean(axis=0))
    return np.maximum(sizes, 0.1 * np.max(freedom.highest - freedom.lowest) or 1.0)


def _knots_and_basis(rounds: int, count: int | None) -> tuple[Integers, Floats | None]:
    """The knots' rounds, and the matrix (round, knot) that interpolates between them unless they are all rounds."""
    if count is None or count >= rounds:
        return np.arange(rounds), None
    knots = np.unique(np.rint((rounds - 1) * np.sin(np.linspace(0, np.pi / 2, count)) ** 2)).astype(np.int64)
    return knots, np.column_stack([np.interp(np.arange(rounds), knots, one) for one in np.eye(knots.size)])
