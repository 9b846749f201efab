"""Setting up a problem's added terms for each pass, and reading what a forward pass recorded."""

from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.pde.added_terms import AddedTerms, CrowdingArrays
from mfgfl_solvers.pde.crowding import Crowding, crowding_of, cubic_weights, floored_densities
from mfgfl_solvers.pde.high_order import RISE
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.schemes import HIGH_ORDER
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.simd.packs import packed, packed_zeros


class Crowd(NamedTuple):
    """What a policy's own density makes of the costs."""

    crowding: Crowding
    densities: Floats
    """(knot + 1, node): all types' mixed, as the costs received them."""
    paid: Floats
    """By type, if the pass was tallied."""


class Additions:
    """Every method gives None for a problem that has no added terms."""

    def __init__(self, problem: GridProblem) -> None:
        self._problem, self._shape = problem, (len(problem.shares), problem.lattice.size)
        self.unrecorded: AddedTerms | None = None
        """For a forward pass that keeps no density."""
        if problem.density_costs or problem.has_cross_terms:
            rise = (RISE if problem.scheme is HIGH_ORDER else (1.0,)) if problem.has_cross_terms else ()
            spans, weights = np.array([problem.scheme.stage_spans, problem.scheme.stage_weights])
            self.unrecorded = AddedTerms(
                spans, weights, problem.chain.stage_lengths, np.array(rise) / 2, self._crowding_arrays()
            )

    def backward(self, crowding: Crowding | None) -> AddedTerms | None:
        assert (crowding is None) == (self._problem.density_costs is None)
        if crowding is None:
            return self.unrecorded
        assert crowding.table.shape == (self._problem.knot_times.size + 1, self._shape[1])
        return self._with(table=packed(crowding.table[:-1]))

    def forward(self, is_tallied: bool) -> AddedTerms | None:
        if self._problem.density_costs is None:
            return self.unrecorded
        knots = self._problem.knot_times.size
        masses, exposure = (packed_zeros(rows, *self._shape) for rows in (max(knots, 1), knots * is_tallied))
        return self._with(masses=masses, exposure=exposure)

    def crowd(self, recorded: AddedTerms | None) -> Crowd | None:
        problem, nodes = self._problem, self._shape[1]
        if problem.density_costs is None or recorded is None:
            return None
        masses, exposure = recorded.crowding.masses[..., :nodes], recorded.crowding.exposure[..., :nodes]
        mixed = (problem.shares @ masses)[[*range(problem.knot_times.size), -1]]
        densities = floored_densities(mixed, problem.lattice, problem.density_costs.floor)
        crowding = crowding_of(problem.density_costs, problem.lattice, problem.knot_times, densities)
        paid = masses[-1] @ crowding.table[-1] + np.einsum("jkn,jn->k", exposure, crowding.table[: len(exposure)])
        return Crowd(crowding, densities, paid)

    def _crowding_arrays(self) -> CrowdingArrays:
        problem, nothing = self._problem, packed_zeros(0, *self._shape)
        first, weights, slots = np.zeros(0, np.int64), np.zeros((0, 4)), np.full(problem.motion.steps + 1, -1)
        slots[-1] = 0
        if problem.knot_steps is not None:
            slots[problem.knot_steps * problem.scheme.stages] = np.arange(problem.knot_steps.size)
            first, weights = cubic_weights(problem.knot_times, problem.row_times)
        return CrowdingArrays(first, weights * problem.motion.dt, np.zeros((0, 0)), slots, nothing, nothing)

    def _with(self, **arrays: Any) -> AddedTerms:
        assert self.unrecorded
        return self.unrecorded._replace(crowding=self.unrecorded.crowding._replace(**arrays))
