"""A game on one lattice: its tables, and its time steps."""

import math
from functools import cached_property

import numpy as np

from mfgfl.engines.clock import step_edges
from mfgfl.engines.grid.mesh import NO_KNOTS
from mfgfl.engines.grid.sizing.budget import require_affordable, saved_time_count
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.interactions import density_costs
from mfgfl.problem.type_losses import TypeLosses
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.noise_table import IrregularNoise, NoiseTable, tabulate_noise
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.pde.planner import PlannerPasses
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.schemes import Scheme
from mfgfl_solvers.runtime.arrays import Floats

# Stability alone would allow a few long steps where little happens, and Euler's error would then dominate.
_LEAST_STEPS_A_POINT = 2


class Discretisation:
    def __init__(
        self, types: ClientTypes, losses: TypeLosses, lattice: Lattice, scheme: Scheme, floor: float = 0.0,
        added_variance: Floats | float = 0.0,
    ) -> None:  # fmt: skip
        """`floor` is that of the density's costs, and `added_variance` joins every type's σ²."""
        require_affordable(types, losses, lattice, 1, scheme)
        self.types = types
        self.losses = losses
        self.lattice = lattice
        self.scheme = scheme
        self._density_costs = density_costs(types.game, floor)
        self._added_variance = added_variance
        weights = len(lattice.shape)
        self.tables = np.empty((len(losses.losses), 2 * weights + 1, lattice.size))
        for table, loss in zip(self.tables, losses.losses, strict=True):
            own = loss.tabulate(lattice.positions)
            table[:] = np.vstack([own.gradient, own.variance, own.value])
        self.tables[:, -1] = losses.running_loss(lattice.positions, self.tables[:, -1])
        self.noise = _noise_table(types, lattice)
        population = types.population
        self.start_mass = lattice.normal_mass(population.start_mean, population.start_std, scheme.has_signed_masses)

    @cached_property
    def largest_variance(self) -> Floats:
        """By weight: the largest variance rate of any type, at any rate, anywhere in the box."""
        types = self.types
        weights = len(self.lattice.shape)
        general = self.noise.peaks[:, :weights].max(axis=(0, 2)) if self.noise else 0.0
        fastest = np.maximum(np.abs(types.lowest_rate), np.abs(types.highest_rate)).max(axis=0)
        of_gradients = fastest**2 * self.tables[:, weights:-1].max(axis=(0, 2))
        return np.maximum(types.noise.max(axis=0) ** 2, general) + of_gradients

    def problem(self, steps: int, knots: Floats = NO_KNOTS) -> GridProblem:
        """With even time steps, cut to land on the faults. `knots` are shares of the horizon.

        Long steps land on the knots too. Among many short ones, the nearest will do.
        """
        types = self.types
        stages = self.scheme.stages
        landings = self.losses.fault_times / types.game.duration
        edges = step_edges(steps, np.append(landings, knots) if self.scheme.has_long_steps else landings)
        motion = types.motion(steps * stages)
        motion = motion._replace(noise_variance=motion.noise_variance + self._added_variance)
        is_cut = edges.size > steps + 1
        if is_cut:
            rows = (edges.size - 1) * stages
            motion = motion._replace(steps=rows, round_steps=rows)
        row_starts = np.append(np.repeat(edges[:-1], stages), 1.0)
        nearest_steps = np.interp(knots, edges, np.arange(edges.size)).round().astype(np.int64)
        return GridProblem(
            lattice=self.lattice,
            motion=motion,
            costs=types.costs,
            tables=self.tables,
            table_of=self.losses.in_force(types.game.duration * row_starts),
            lowest_rate=types.lowest_rate,
            highest_rate=types.highest_rate,
            reference_rate=types.population.reference_rate,
            start_mass=self.start_mass,
            shares=types.shares,
            scheme=self.scheme,
            step_lengths=steps * np.diff(edges) if is_cut else None,
            density_costs=self._density_costs,
            knot_steps=np.unique(nearest_steps) if knots.size else None,
            noise=self.noise,
        )

    def passes(self, steps: int, knots: Floats = NO_KNOTS, is_saved: bool = True) -> Passes:
        """A solve that is not saved runs beside one that is, and so keeps less of its policy."""
        room = require_affordable(self.types, self.losses, self.lattice, steps, self.scheme)
        problem = self.problem(steps, knots)
        is_planned = self.types.game.solver.objective == "social" and problem.has_choice
        return (PlannerPasses if is_planned else Passes)(problem, room if is_saved else room / 4)

    def with_opening_knots(self, knots: Floats) -> Floats:
        """With the first interval halved until it is short beside the time in which the noise opens the start."""
        width = np.maximum(self.types.population.start_std, self.lattice.spacing)
        speed = np.max(self.largest_variance / width**2) * self.types.game.duration
        while knots.size and knots[1] * speed > 0.25:
            knots = np.insert(knots, 1, knots[1] / 2)
        return knots

    def stable_steps(self, mean_field: MeanField | None = None) -> float:
        """The fewest steps that are stable in this mean field, as far as it is finite, and from the start's m to 0."""
        types = self.types
        gradients = self.tables[: len(types.names), : len(self.lattice.shape)]
        start_gradient = types.influence @ (gradients @ self.start_mass)
        paths = np.array([[share * start_gradient, types.population.start_mean] for share in (0, 1)])
        if mean_field:
            paths = np.concatenate([paths, mean_field.paths[:, :2]])
        return self._any_problem.stable_steps(paths)

    def first_steps(self, guess: MeanField | None = None, least: float = 0.0, is_saved: bool = True) -> int:
        for_accuracy = _LEAST_STEPS_A_POINT * max(self.lattice.shape) / self.scheme.stages
        return self.whole_steps(max(self.stable_steps(guess), for_accuracy, least), is_saved)

    def whole_steps(self, steps: float, is_saved: bool = True) -> int:
        """Rounded up to land on SGD's steps, or else to space a result's saved and compared times evenly."""
        game = self.types.game
        multiple = 100 if is_saved else 1
        if game.dynamics.aggregation == "rounds":
            multiple = game.sgd_steps
        elif is_saved and self.types.shared_times:
            multiple = math.lcm(self.types.shared_times - 1, 10)
        elif self.scheme.has_long_steps:
            multiple = min(math.lcm(saved_time_count(self.types, self.lattice) - 1, 10), multiple)
        return multiple * math.ceil(steps / multiple)

    @cached_property
    def _any_problem(self) -> GridProblem:
        return self.problem(self.whole_steps(1, is_saved=False))


def _noise_table(types: ClientTypes, lattice: Lattice) -> NoiseTable | None:
    try:
        return tabulate_noise(types.general_noise, lattice, types.game.duration) if types.general_noise else None
    except IrregularNoise:
        keys = " or ".join(key for key in types.game.user_functions() if key.endswith(".noise"))
        raise InputError(
            f"{keys}: the callable's shape over the weights changes too abruptly in time for a grid to tabulate. "
            'Smooth it, take any randomness out of it, or set solver.engine = "schedule".'
        ) from None
