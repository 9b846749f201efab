"""Laying a `GridProblem` out for the kernels: in cells and units of dt, with its nodes padded to whole packs."""

import numpy as np
from numpy.typing import NDArray

from mfgfl_solvers.pde.added_terms import AddedTerms
from mfgfl_solvers.pde.coefficients import CONSTANTS, GameArrays, NoiseArrays
from mfgfl_solvers.pde.crowding import cubic_weights
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.noise_table import NoiseTable
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Flags
from mfgfl_solvers.runtime.simd.packs import packed, packed_zeros, whole_packs

# A mass is beside a wall if it is within this share of the box.
_EDGE_SHARE = 0.01


def game_arrays(problem: GridProblem) -> GameArrays:
    lattice = problem.lattice
    scheme = problem.scheme
    dt_over_h = problem.motion.dt / lattice.spacing
    tables = packed(problem.tables)
    tables[:, :-1] *= np.concatenate([dt_over_h, dt_over_h / lattice.spacing])[:, None]
    is_inner = np.logical_and(*_have_neighbours(lattice, scheme.radius))
    constants = _constants(problem)
    return GameArrays(
        constants=constants,
        tables=tables,
        table_of=problem.table_of,
        positions=packed(lattice.positions),
        neighbours=_bits(np.stack([*_have_neighbours(lattice, 1), is_inner], axis=1)),
        step_lengths=scheme.stages * problem.stage_lengths,
        round_stages=problem.motion.round_steps,
        margin=int(constants["reach"][0].sum()),
        noise=problem.noise and _noise_arrays(problem, problem.noise, is_inner),
    )


def added_terms(problem: GridProblem) -> AddedTerms | None:
    """With no costs to read, and nowhere to record masses. None if the problem has no such terms."""
    if not (problem.density_costs or problem.has_cross_terms):
        return None
    strides = problem.lattice.strides
    later, earlier = np.tril_indices(strides.size if problem.has_cross_terms else 0, -1)
    first_knot = np.zeros(0, np.int64)
    knot_weights = np.zeros((0, 4))
    saved_rows = np.full(problem.motion.steps + 1, -1)
    saved_rows[-1] = 0
    if problem.knot_steps is not None:
        saved_rows[problem.knot_steps * problem.scheme.stages] = np.arange(problem.knot_steps.size)
        first_knot, knot_weights = cubic_weights(problem.knot_times, problem.row_times)
    nowhere = packed_zeros(0, len(problem.shares), problem.lattice.size)
    return AddedTerms(
        pairs=np.stack([strides[earlier], strides[later]], axis=1),
        first_difference=np.array(problem.scheme.first_difference),
        first_knot=first_knot,
        knot_weights=knot_weights * problem.motion.dt,
        durations=np.resize(problem.scheme.stage_weights, problem.motion.steps) * problem.stage_lengths[:-1],
        saved_rows=saved_rows,
        costs=np.zeros((0, 0)),
        masses=nowhere,
        exposure=nowhere,
    )


def _constants(problem: GridProblem) -> NDArray[np.void]:
    lattice = problem.lattice
    motion = problem.motion
    own = np.zeros(problem.lowest_rate.shape, CONSTANTS)

    own["stride"] = lattice.strides
    own["reach"] = whole_packs(problem.scheme.radius * lattice.strides)
    own["low"] = lattice.low
    own["high"] = lattice.high
    edge = lattice.spacing / 2 + _EDGE_SHARE * (lattice.high - lattice.low - lattice.spacing)
    own["low_edge"] = lattice.low + edge
    own["high_edge"] = lattice.high - edge
    own["dt_over_h"] = motion.dt / lattice.spacing
    own["h_over_dt"] = lattice.spacing / motion.dt

    own["least_push"], own["greatest_push"] = problem.stable_pushes()
    own["coupling"] = motion.coupling
    own["consensus"] = motion.consensus
    own["proximal"] = motion.proximal
    own["influence"] = motion.influence[:, None]
    own["noise_variance"] = motion.noise_variance * (motion.dt / lattice.spacing**2)
    own["has_gradient_noise"] = problem.has_gradient_noise

    own["lowest"] = problem.lowest_rate
    own["highest"] = problem.highest_rate
    own["reference"] = problem.reference_rate
    own["effort"] = motion.dt * problem.costs.effort
    own["spread"] = motion.dt * problem.costs.spread
    own["leverage"] = motion.dt * problem.leverage[:, None]
    own["running"][:, -1] = motion.dt * problem.costs.running  # The loss is paid once, with the last axis.
    return own


def _noise_arrays(problem: GridProblem, noise: NoiseTable, is_inner: Flags) -> NoiseArrays:
    """Only nodes with room for a stencil along both axes keep a correlation."""
    spacing = problem.lattice.spacing[:, None]
    one, other = np.tril_indices(len(spacing), -1)
    of_variances = np.broadcast_to(1 / spacing**2, is_inner.shape)
    of_covariances = is_inner[one] * is_inner[other] / (spacing[one] * spacing[other])
    scale = problem.motion.dt * np.vstack([of_variances, of_covariances])
    return NoiseArrays(packed(noise.tables * scale), noise.by_stage(problem.scheme, problem.step_edges), noise.terms)


def _have_neighbours(lattice: Lattice, cells: int) -> tuple[Flags, Flags]:
    """(weight, node): whether there is a node so many cells below, and above."""
    places = np.indices(lattice.shape).reshape(len(lattice.shape), -1)
    return places >= cells, places < np.array(lattice.shape)[:, None] - cells


def _bits(flags: Flags) -> NDArray[np.uint8]:
    padded = np.zeros((*flags.shape[:-1], whole_packs(flags.shape[-1])), bool)
    padded[..., : flags.shape[-1]] = flags
    return np.packbits(padded, axis=-1, bitorder="little")
