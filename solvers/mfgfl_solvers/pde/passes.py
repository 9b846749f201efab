"""Backward and forward passes over the whole horizon, in bounded memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from mfgfl_solvers.motion import PUSH_PRICE, SERVER, SPREAD_PRICE
from mfgfl_solvers.pde.added_terms import AddedTerms
from mfgfl_solvers.pde.additions import Additions, Crowd
from mfgfl_solvers.pde.backward import backward_steps
from mfgfl_solvers.pde.chain import BackwardArrays
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.forward import ForwardOutputs, forward_steps
from mfgfl_solvers.pde.high_order import FLOW_ROW, RADIUS
from mfgfl_solvers.pde.positivity import make_positive
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.schemes import HIGH_ORDER
from mfgfl_solvers.pde.tally import GRID_VARIANCE, TALLIES
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, packed, packed_zeros
from mfgfl_solvers.runtime.threads import Team

Policy = Callable[[int, int], Floats]
"""The rates (step, type, weight, node) of one segment's steps, first to last. One step stands for all.

The nodes are padded, as by `packed`.
"""
Saving = tuple[Integers, Floats, int]
"""The last three fields of `BackwardArrays`."""

# A policy of this size stays in the processor's cache, where keeping it is cheaper than recomputing it.
_CACHED_POLICY_BYTES = 8e6
_NO_STEPS = np.zeros(0, np.int64)
_NODES_A_THREAD, _MOVES_TO_WAKE_THREADS = 6000, 200_000


@dataclass(frozen=True)
class ForwardPass:
    """A forward pass in full."""

    field: Floats
    tallies: Floats
    """(step, type, weight, tally), with the final time too."""
    masses: Floats
    """(saved step, type, node), before any averaging at that step. None is negative."""
    policy: Floats
    """(saved step, type, weight, node). The final time repeats the last step's."""
    crowd: Crowd | None = None
    """If costs depend on the density."""


def stayed_stable(field: Floats) -> bool:
    """A forward pass stops where the time step is too long for the mean field that arises, and leaves the rest NaN."""
    return bool(np.isfinite(field[-1]).all())


def segment_length(steps: int, values_a_step: int, weights: int, room: float = 0.0) -> int:
    """All the steps, if their policy fits in `room` bytes. Or else what takes the least memory with its checkpoints."""
    cached = int(_CACHED_POLICY_BYTES / (8 * values_a_step * weights))
    length = max(math.ceil(math.sqrt(steps / weights)), cached // 16)
    is_whole = steps <= cached or 8.0 * steps * values_a_step * weights <= room
    return steps if is_whole else HIGH_ORDER.stages * math.ceil(length / HIGH_ORDER.stages)


class Passes:
    """Keeps the value only at the ends of segments, and recomputes a segment's policy when it is needed."""

    def __init__(self, problem: GridProblem, policy_bytes: float = 0.0) -> None:
        self.problem, self._chain = problem, problem.chain
        self._steps, self._nodes = problem.motion.steps, problem.lattice.size
        self._types, self._weights = problem.lowest_rate.shape
        self._tiles, self._margin = self._chain.tile_edges.size - 1, self._chain.margin
        length = segment_length(self._steps, self._types * self._nodes, self._weights, policy_bytes)
        self.segments = list(pairwise([*range(0, self._steps, length), self._steps]))
        self._state_count = max(problem.scheme.stages, 2)
        self._values = packed_zeros(self._state_count, self._types, self._nodes + 2 * self._margin)
        self._rates = packed_zeros(length, self._types, self._weights, self._nodes)
        self._checkpoints = np.empty((len(self.segments), self._types, self._nodes))
        self._no_slots = np.full(self._steps + 1, -1)
        self._no_saving = self._no_slots, self._values[:0], 0
        self._moves_a_step = self._types * self._nodes * self._weights
        self._team = Team(min(self._types * self._tiles, self._moves_a_step // _NODES_A_THREAD))
        room = np.diff(self._chain.tile_edges).max() + 4 * self._margin + 2 * PACK_SIZE
        self._scratch = packed_zeros(self._team.size, 3, max(room, 2 * RADIUS * FLOW_ROW + PACK_SIZE))
        self.additions = Additions(problem)

    @property
    def answers_mean_field(self) -> bool:
        """Whether the best response depends on it."""
        return self.problem.policy_depends_on_field

    def best_response(self, field: Floats, crowding: Crowding | None = None) -> Policy:
        """The best policy against a mean field. What it returns is overwritten by this passes's next call."""
        if not self.problem.has_choice:
            return self.reference_policy()
        self._value_at(self._steps)[:] = self._terminal_value(field, crowding)
        length, added = len(self._rates), self.additions.backward(crowding)
        for first, last in reversed(self.segments):
            self._checkpoints[first // length] = self._value_at(last)
            if first > 0 and not self.problem.motion.averages_before(first):
                # What follows the next averaging does not matter.
                self._backward(field, added, first, self._pieces(first, last)[0][1], self._rates[:0], self._no_saving)

        @lru_cache(maxsize=1)
        def policy(first: int, last: int) -> Floats:
            self._value_at(last)[:] = self._checkpoints[first // length]
            self._backward(field, added, first, last, self._rates, self._segment_saving(first, last))
            return self._rates

        return policy

    def reference_policy(self) -> Policy:
        """Everyone keeps as close to the reference rate as they may."""
        problem = self.problem
        usual = np.clip(problem.reference_rate, problem.lowest_rate, problem.highest_rate)
        rates = packed(np.repeat(usual[None, :, :, None], self._nodes, axis=3))
        return lambda first, last: rates

    def least_values(self, field: Floats, saved_steps: Integers, crowding: Crowding | None = None) -> Floats:
        """The exact best response's value (saved step, type, node), after any averaging at that step."""
        saved = packed_zeros(saved_steps.size, self._types, self._nodes)
        terminal = self._terminal_value(field, crowding)
        saved[saved_steps == self._steps, :, : self._nodes] = self._value_at(self._steps)[:] = terminal
        slots, added = self._slots(saved_steps), self.additions.backward(crowding)
        for first, last in reversed(self.segments):
            self._backward(field, added, first, last, self._rates[:0], (slots, saved, 0), exact=True)
        return saved[..., : self._nodes]

    def mean_field(self, policy: Policy) -> Floats:
        """The mean field that a policy produces."""
        return self._field_of(policy, self.additions.unrecorded)

    def _field_of(self, policy: Policy, added: AddedTerms | None) -> Floats:
        outputs = self._outputs(0, self._no_slots, 0)
        for _ in self._forward(policy, outputs, added):
            pass
        return outputs.field

    def field_and_crowd(self, policy: Policy) -> tuple[Floats, Crowd | None]:
        """With what the policy's density makes of the costs, if they depend on it."""
        added = self.additions.forward(is_tallied=False)
        field = self._field_of(policy, added)
        return field, self.additions.crowd(added) if stayed_stable(field) else None

    def flow(self, policy: Policy, saved_steps: Integers = _NO_STEPS) -> ForwardPass:
        outputs = self._outputs(self._steps + 1, self._slots(saved_steps), saved_steps.size)
        outputs.saved[saved_steps == 0] = packed(self.problem.start_mass)
        saved_policy = np.empty((saved_steps.size, *self._rates.shape[1:]))
        acting, added = np.minimum(saved_steps, self._steps - 1), self.additions.forward(is_tallied=True)
        for first, last, rates in self._forward(policy, outputs, added):
            inside = (first <= acting) & (acting < last)
            saved_policy[inside] = rates[(acting[inside] - first) % len(rates)]
        tallies = outputs.tallies.sum(axis=2)
        if not stayed_stable(outputs.field):
            return ForwardPass(outputs.field, tallies, outputs.saved[:0], saved_policy[:0])
        if self.problem.scheme is HIGH_ORDER:
            tallies[..., GRID_VARIANCE] = 0.0
        if saved_steps.size and (self.problem.scheme is HIGH_ORDER or self.problem.has_cross_terms):
            make_positive(outputs.saved.reshape(-1, outputs.saved.shape[-1])[:, : self._nodes], self.problem.lattice)
        masses, saved_policy = outputs.saved[..., : self._nodes], saved_policy[..., : self._nodes]
        return ForwardPass(outputs.field, tallies, masses, saved_policy, self.additions.crowd(added))

    def _forward(
        self, policy: Policy, outputs: ForwardOutputs, added: AddedTerms | None
    ) -> Iterator[tuple[int, int, Floats]]:
        masses = packed_zeros(self._state_count, self._types, self._nodes)
        for first, last in self.segments:
            rates = policy(first, last)
            for begin, end in self._pieces(first, last):
                if begin == 0 or self.problem.motion.averages_before(begin):
                    start = self._point_mass(outputs.field, begin) if begin else self.problem.start_mass
                    masses[begin % self._state_count, :, : self._nodes] = start
                own, team = rates[(begin - first) % len(rates) : end - first], self._team_for(end - begin)
                until = end + (end == self._steps and len(outputs.tallies) > 0)
                if not forward_steps(self._chain, begin, until, masses, own, outputs, self._scratch, team, added):
                    outputs.field[-1] = np.nan
                    return
            yield first, last, rates

    def _backward(
        self, field: Floats, added: AddedTerms | None, first: int, last: int, rates: Floats, saving: Saving,
        exact: bool = False,
    ) -> None:  # fmt: skip
        for begin, end in reversed(self._pieces(first, last)):
            if self.problem.motion.averages_before(end):
                value = self._value_at(end)
                # A policy does not depend on this constant, and without it not even by rounding.
                value[:] = (value @ self._point_mass(field, end))[:, None] if exact else 0.0
                if field.shape[1] > PUSH_PRICE:
                    offsets = self.problem.lattice.positions - field[end, SERVER, :, None]
                    value += self.problem.leverage[:, None] * (field[end, PUSH_PRICE] @ offsets)
            work = BackwardArrays(field, exact, self._values, rates[begin - first :], *saving)
            backward_steps(self._chain, work, begin, end, self._scratch, self._team_for(end - begin), added)

    def _team_for(self, steps: int) -> Team | None:
        return self._team if self._team.size > 1 and steps * self._moves_a_step >= _MOVES_TO_WAKE_THREADS else None

    def _segment_saving(self, first: int, last: int) -> Saving:
        """Where a segment's values go while its policy is recomputed."""
        return self._no_saving

    def _pieces(self, first: int, last: int) -> list[tuple[int, int]]:
        """A segment cut at each averaging."""
        length = self.problem.motion.round_steps
        return list(pairwise([first, *range(first - first % length + length, last, length), last]))

    def _point_mass(self, field: Floats, step: int) -> Floats:
        return self.problem.lattice.normal_mass(
            field[step, SERVER], np.zeros(self._weights), self.problem.scheme is HIGH_ORDER
        )

    def _value_at(self, step: int) -> Floats:
        return self._values[step % self._state_count, :, self._margin : self._margin + self._nodes]

    def _terminal_value(self, field: Floats, crowding: Crowding | None) -> Floats:
        problem = self.problem
        value = problem.costs.terminal * problem.tables[problem.table_of[-1], -1]
        if problem.costs.terminal_spread:
            offsets = problem.lattice.positions - field[-1, SERVER, :, None]
            value += problem.costs.terminal_spread / 2 * np.sum(offsets**2, axis=0)
            if field.shape[1] > SPREAD_PRICE:
                value += problem.leverage[:, None] * (field[-1, SPREAD_PRICE] @ offsets)
        return value if crowding is None else value + crowding.table[-1]

    def _slots(self, saved_steps: Integers) -> Integers:
        slots = self._no_slots.copy()
        slots[saved_steps] = np.arange(saved_steps.size)
        return slots

    def _outputs(self, tallied_steps: int, slots: Integers, saved_count: int) -> ForwardOutputs:
        return ForwardOutputs(
            np.full((self._steps + 1, 2, self._weights), np.nan),
            np.empty((self._types, self._tiles, 2, self._weights)),
            np.zeros((tallied_steps, self._types, self._tiles, self._weights, TALLIES)),
            slots,
            packed_zeros(saved_count, self._types, self._nodes),
        )
