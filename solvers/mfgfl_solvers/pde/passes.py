"""Backward and forward passes over the whole horizon, in bounded memory.

This file holds what happens between stages: the terminal value, the averaging of each round, and the checkpoints.
`mfg/equations.py` states both equations, and solves them in plain NumPy.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from mfgfl_solvers.motion import PUSH_PRICE, SERVER, SPREAD_PRICE
from mfgfl_solvers.pde.added_terms import AddedTerms
from mfgfl_solvers.pde.backward import BackwardArrays
from mfgfl_solvers.pde.crowding import Crowd, Crowding, crowding_of, floored_densities
from mfgfl_solvers.pde.driver import Driver
from mfgfl_solvers.pde.forward import ForwardArrays
from mfgfl_solvers.pde.layout import added_terms
from mfgfl_solvers.pde.positivity import make_positive
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.tally import TALLIES
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.simd.packs import packed, packed_zeros

Policy = Callable[[int, int], Floats]
"""The rates (stage, type, weight, node) of one segment's stages, first to last. One stage stands for all.

The nodes are padded, as by `packed`.
"""
Saving = tuple[Integers, Floats, int]
"""The last three fields of `BackwardArrays`."""

# A policy of this size stays in the processor's cache, where keeping it is cheaper than recomputing it.
_CACHED_POLICY_BYTES = 8e6
# Segments hold whole time steps of either scheme.
_MOST_STAGES_A_STEP = 4
_NO_STAGES = np.zeros(0, np.int64)
_NO_POLICY = np.zeros((0, 0, 0, 0))


@dataclass(frozen=True)
class ForwardPass:
    """A forward pass in full."""

    field: Floats
    tallies: Floats
    """(stage, type, weight, tally), with the final time too."""
    masses: Floats
    """(saved stage, type, node), before any averaging at that stage. None is negative."""
    policy: Floats
    """(saved stage, type, weight, node). The final time repeats the last stage's."""
    crowd: Crowd | None = None
    """If costs depend on the density."""

    @property
    def paid_for_density(self) -> Floats | float:
        return self.crowd.paid if self.crowd else 0.0


def stayed_stable(field: Floats) -> bool:
    """A forward pass stops where the time step is too long for the mean field that arises, and leaves the rest NaN."""
    return bool(np.isfinite(field[-1]).all())


def segment_length(stages: int, values_a_stage: int, weights: int, room: float = 0.0) -> int:
    """All the stages, if their policy fits in `room` bytes. Or else what takes the least memory with checkpoints."""
    cached = int(_CACHED_POLICY_BYTES / (8 * values_a_stage * weights))
    if stages <= cached or 8.0 * stages * values_a_stage * weights <= room:
        return stages
    length = max(math.ceil(math.sqrt(stages / weights)), cached // 16)
    return _MOST_STAGES_A_STEP * math.ceil(length / _MOST_STAGES_A_STEP)


class Passes:
    """Keeps the value only at the ends of segments, and recomputes a segment's policy when it is needed."""

    def __init__(self, problem: GridProblem, policy_bytes: float = 0.0) -> None:
        self.problem = problem
        self._driver = Driver(problem)
        self._added = added_terms(problem)
        self._stages = problem.motion.steps
        self._nodes = problem.lattice.size
        self._types, self._weights = problem.lowest_rate.shape
        length = segment_length(self._stages, self._types * self._nodes, self._weights, policy_bytes)
        self.segments = list(pairwise([*range(0, self._stages, length), self._stages]))
        self._values = self._new_states()
        self._rates = packed_zeros(length, self._types, self._weights, self._nodes)
        self._checkpoints = np.empty((len(self.segments), self._types, self._nodes))
        self._no_rows = np.full(self._stages + 1, -1)
        self._no_saving = self._no_rows, self._values[:0], 0

    @property
    def answers_mean_field(self) -> bool:
        """Whether the best response depends on it."""
        return self.problem.policy_depends_on_field

    def reference_policy(self) -> Policy:
        """Everyone keeps as close to the reference rate as they may."""
        problem = self.problem
        usual = np.clip(problem.reference_rate, problem.lowest_rate, problem.highest_rate)
        rates = packed(np.repeat(usual[None, :, :, None], self._nodes, axis=3))
        return lambda first, last: rates

    # The HJB equation

    def best_response(self, field: Floats, crowding: Crowding | None = None) -> Policy:
        """The best policy against a mean field. What it returns is overwritten by this passes's next call."""
        if not self.problem.has_choice:
            return self.reference_policy()
        added = self._paying(crowding)
        length = len(self._rates)
        self._value_at(self._stages)[:] = self._terminal_value(field, crowding)
        for first, last in reversed(self.segments):
            self._checkpoints[first // length] = self._value_at(last)
            if first > 0 and not self.problem.motion.averages_before(first):
                # What follows the next averaging does not matter.
                self._backward(field, added, *self._pieces(first, last)[0], _NO_POLICY, self._no_saving)

        @lru_cache(maxsize=1)
        def policy(first: int, last: int) -> Floats:
            self._value_at(last)[:] = self._checkpoints[first // length]
            self._backward(field, added, first, last, self._rates, self._segment_saving(first))
            return self._rates

        return policy

    def least_values(self, field: Floats, saved_stages: Integers, crowding: Crowding | None = None) -> Floats:
        """The exact best response's value (saved stage, type, node), after any averaging at that stage."""
        terminal = self._terminal_value(field, crowding)
        self._value_at(self._stages)[:] = terminal
        saved = packed_zeros(saved_stages.size, self._types, self._nodes)
        saved[saved_stages == self._stages, :, : self._nodes] = terminal
        saving = self._saved_rows(saved_stages), saved, 0
        added = self._paying(crowding)
        for first, last in reversed(self.segments):
            self._backward(field, added, first, last, _NO_POLICY, saving, is_exact=True)
        return saved[..., : self._nodes]

    def forget_policy(self) -> None:
        """Give a large best response's memory back. Fresh zeros take none until they are written."""
        if self._rates.nbytes > _CACHED_POLICY_BYTES:
            self._renew_policy_arrays()

    def _backward(
        self, field: Floats, added: AddedTerms | None, first: int, last: int, rates: Floats, saving: Saving,
        is_exact: bool = False,
    ) -> None:  # fmt: skip
        arrays = BackwardArrays(field, is_exact, self._values, first, rates, *saving)
        for begin, end in reversed(self._pieces(first, last)):
            if self.problem.motion.averages_before(end):
                value = self._value_at(end)
                # A policy does not depend on this constant, and without it not even by rounding.
                value[:] = (value @ self.problem.point_mass(field[end, SERVER]))[:, None] if is_exact else 0.0
                if field.shape[1] > PUSH_PRICE:
                    offsets = self.problem.lattice.positions - field[end, SERVER, :, None]
                    value += self.problem.leverage[:, None] * (field[end, PUSH_PRICE] @ offsets)
            self._driver.backward(arrays, added, begin, end)

    def _terminal_value(self, field: Floats, crowding: Crowding | None) -> Floats:
        problem = self.problem
        value = problem.costs.terminal * problem.tables[problem.table_of[-1], -1]
        if problem.costs.terminal_spread:
            offsets = problem.lattice.positions - field[-1, SERVER, :, None]
            value += problem.costs.terminal_spread / 2 * np.sum(offsets**2, axis=0)
            if field.shape[1] > SPREAD_PRICE:
                value += problem.leverage[:, None] * (field[-1, SPREAD_PRICE] @ offsets)
        return value if crowding is None else value + crowding.table[-1]

    def _value_at(self, stage: int) -> Floats:
        return self._state_after(-stage, self._values)

    def _segment_saving(self, first: int) -> Saving:
        """Where the values of the segment that begins here go while its policy is recomputed."""
        return self._no_saving

    def _renew_policy_arrays(self) -> None:
        self._rates = packed_zeros(*self._rates.shape)

    # The Fokker-Planck equation

    def mean_field(self, policy: Policy) -> Floats:
        """The mean field that a policy produces."""
        return self.field_and_crowd(policy)[0]

    def field_and_crowd(self, policy: Policy) -> tuple[Floats, Crowd | None]:
        """With what the policy's density makes of the costs, if they depend on it."""
        added = self._recording(is_tallied=False)
        arrays = self._forward_arrays(self._no_rows, 0)
        for _ in self._forward(policy, arrays, added):
            pass
        return arrays.field, self._crowd(added) if stayed_stable(arrays.field) else None

    def flow(self, policy: Policy, saved_stages: Integers = _NO_STAGES) -> ForwardPass:
        problem = self.problem
        added = self._recording(is_tallied=True)
        arrays = self._forward_arrays(self._saved_rows(saved_stages), saved_stages.size, is_tallied=True)
        masses = arrays.saved[..., : self._nodes]
        masses[saved_stages == 0] = problem.start_mass
        saved_policy = np.empty((saved_stages.size, *self._rates.shape[1:]))
        acting = np.minimum(saved_stages, self._stages - 1)
        for first, last, rates in self._forward(policy, arrays, added):
            inside = (first <= acting) & (acting < last)
            saved_policy[inside] = rates[(acting[inside] - first) % len(rates)]
        tallies = arrays.tallies.sum(axis=2)
        if not stayed_stable(arrays.field):
            return ForwardPass(arrays.field, tallies, masses[:0], saved_policy[:0])
        if saved_stages.size and (problem.scheme.has_signed_masses or problem.has_cross_terms):
            make_positive(arrays.saved.reshape(-1, arrays.saved.shape[-1])[:, : self._nodes], problem.lattice)
        return ForwardPass(arrays.field, tallies, masses, saved_policy[..., : self._nodes], self._crowd(added))

    def _forward(
        self, policy: Policy, arrays: ForwardArrays, added: AddedTerms | None
    ) -> Iterator[tuple[int, int, Floats]]:
        """Yields each segment's ends and rates once the masses have crossed it."""
        for first, last in self.segments:
            rates = policy(first, last)
            for begin, end in self._pieces(first, last):
                if begin == 0:
                    self._state_after(0, arrays.masses)[:] = self.problem.start_mass
                elif self.problem.motion.averages_before(begin):
                    self._state_after(begin, arrays.masses)[:] = self.problem.point_mass(arrays.field[begin, SERVER])
                piece = arrays._replace(first_stage=begin, policy=rates[(begin - first) % len(rates) : end - first])
                tallies_final_time = end == self._stages and arrays.tallies.size > 0
                if not self._driver.forward(piece, added, begin, end + tallies_final_time):
                    arrays.field[-1] = np.nan
                    return
            yield first, last, rates

    def _forward_arrays(self, saved_rows: Integers, saved_count: int, is_tallied: bool = False) -> ForwardArrays:
        rows = self._stages + 1
        tiles = self._driver.tiles
        return ForwardArrays(
            masses=self._new_states(),
            first_stage=0,
            policy=_NO_POLICY,
            field=np.full((rows, 2, self._weights), np.nan),
            moments=np.empty((self._types, tiles, 2, self._weights)),
            tallies=np.zeros((rows, self._types, tiles, self._weights if is_tallied else 0, TALLIES)),
            saved_rows=saved_rows,
            saved=packed_zeros(saved_count, self._types, self._nodes),
        )

    # Costs of the density

    def _paying(self, crowding: Crowding | None) -> AddedTerms | None:
        assert (crowding is None) == (self.problem.density_costs is None)
        if not (crowding and self._added):
            return self._added
        assert crowding.table.shape == (self.problem.knot_times.size + 1, self._nodes)
        return self._added._replace(costs=packed(crowding.table[:-1]))

    def _recording(self, is_tallied: bool) -> AddedTerms | None:
        if not (self.problem.density_costs and self._added):
            return self._added
        knots = self.problem.knot_times.size
        masses = packed_zeros(max(knots, 1), self._types, self._nodes)
        exposure = packed_zeros(knots if is_tallied else 0, self._types, self._nodes)
        return self._added._replace(masses=masses, exposure=exposure)

    def _crowd(self, recorded: AddedTerms | None) -> Crowd | None:
        problem = self.problem
        if not (problem.density_costs and recorded):
            return None
        masses = recorded.masses[..., : self._nodes]
        exposure = recorded.exposure[..., : self._nodes]
        mixed = (problem.shares @ masses)[[*range(problem.knot_times.size), -1]]
        densities = floored_densities(mixed, problem.lattice, problem.density_costs.floor)
        crowding = crowding_of(problem.density_costs, problem.lattice, problem.knot_times, densities)
        paid = masses[-1] @ crowding.table[-1] + np.einsum("jkn,jn->k", exposure, crowding.table[: len(exposure)])
        return Crowd(crowding, densities, paid)

    # Both directions

    def _new_states(self) -> Floats:
        """(type, slot, node). The margins let a neighbour be read before it is known to exist."""
        return packed_zeros(self._types, max(self.problem.scheme.stages, 2), self._nodes + 2 * self._driver.margin)

    def _state_after(self, taken: int, states: Floats) -> Floats:
        margin = self._driver.margin
        return states[:, taken % states.shape[1], margin : margin + self._nodes]

    def _pieces(self, first: int, last: int) -> list[tuple[int, int]]:
        """A segment cut at each averaging."""
        length = self.problem.motion.round_steps
        return list(pairwise([first, *range(first - first % length + length, last, length), last]))

    def _saved_rows(self, saved_stages: Integers) -> Integers:
        saved_rows = self._no_rows.copy()
        saved_rows[saved_stages] = np.arange(saved_stages.size)
        return saved_rows
