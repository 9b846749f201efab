"""The map f whose fixed point is an equilibrium: from a mean field to the one that its best response produces."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mfgfl_solvers.fixed_point import Residual
from mfgfl_solvers.motion import PUSH_PRICE, SPREAD_PRICE
from mfgfl_solvers.pde.crowding import Crowd, Crowding, crowding_of, floored_densities
from mfgfl_solvers.pde.passes import ForwardPass, Passes, Policy, stayed_stable
from mfgfl_solvers.pde.planner import PlannerPasses
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class MeanField:
    """All that the clients answer."""

    times: Floats
    """As shares of the horizon."""
    paths: Floats
    """(time, channel, weight): m and w̄, and for a planner's clients its prices."""
    crowding: Crowding | None = None
    """The costs of the density."""

    def paths_at(self, times: Floats, channels: int) -> Floats:
        """A channel that this mean field lacks is 0."""
        paths = np.zeros((times.size, channels, self.paths.shape[2]))
        is_same = times.shape == self.times.shape and np.abs(times - self.times).max() < 1e-12
        for channel, weight in np.ndindex(self.paths[0, :channels].shape):
            path = self.paths[:, channel, weight]
            paths[:, channel, weight] = path if is_same else np.interp(times, self.times, path)
        return paths


def gathered_at(problem: GridProblem, place: Floats) -> MeanField:
    """That of clients who are all in a small cloud at one place, from the start to the end."""
    lattice = problem.lattice
    types = len(problem.shares)
    masses = lattice.normal_mass(place, 2 * lattice.spacing)
    gradient = problem.motion.influence @ (problem.tables[:types, : place.size] @ masses)
    crowding = problem.density_costs and _crowding_under(problem, masses, problem.knot_times)
    return MeanField(np.array([0.0, 1.0]), np.array([[gradient, place]] * 2), crowding)


def halfway(one: MeanField, other: MeanField) -> MeanField:
    paths = (one.paths + other.paths_at(one.times, one.paths.shape[1])) / 2
    if not (one.crowding and other.crowding):
        return MeanField(one.times, paths)
    table = (one.crowding.table + other.crowding.moved_to(one.crowding.lattice, one.crowding.times).table) / 2
    return MeanField(one.times, paths, replace(one.crowding, table=table))


class Response:
    """f on flat arrays, in units of each part's size in the box, so that a residual is free of the game's units.

    A change in a cost of the density counts as much as the root of the density there. So empty tails do not hold the
    search up.
    """

    def __init__(self, passes: Passes) -> None:
        self.passes = passes
        problem = passes.problem
        channels = SPREAD_PRICE + 1 if isinstance(passes, PlannerPasses) else PUSH_PRICE
        self._path_units = _path_units(problem)[:channels]
        self._path_shape = (problem.row_times.size, *self._path_units.shape)
        self._cost_units = _cost_units(problem)
        self.policy = passes.reference_policy()
        """The latest best response."""
        self.produced = np.zeros((0, *self._path_units.shape))
        """The paths that it produced, with NaN from where the time steps were not stable."""
        self.flow: ForwardPass | None = None
        self.evaluations = 0

    def first_point(self, guess: MeanField | None) -> Floats:
        """From a guess on any grid. What it lacks is what the reference rates produce, or NaN if they are unstable."""
        problem = self.passes.problem
        crowding = guess and guess.crowding
        if guess is None or (problem.density_costs and not crowding):
            self.produced, crowd = self.passes.field_and_crowd(self.passes.reference_policy())
            guess = guess or MeanField(problem.row_times, self.produced)
            if not stayed_stable(self.produced):
                return np.full(1, np.nan)
            crowding = crowd and crowd.crowding
        paths = guess.paths_at(problem.row_times, len(self._path_units))
        if not (crowding and problem.density_costs):
            return self._flattened(paths, None)
        return self._flattened(paths, crowding.moved_to(problem.lattice, problem.knot_times))

    def mean_field(self, point: Floats) -> MeanField:
        problem = self.passes.problem
        size = math.prod(self._path_shape)
        paths = point[:size]
        table = point[size:]
        crowding = None
        if table.size:
            table = table.reshape(-1, problem.lattice.size) * self._cost_units
            crowding = Crowding(problem.lattice, problem.knot_times, table)
        return MeanField(problem.row_times, paths.reshape(self._path_shape) * self._path_units, crowding)

    def residual_at(self, point: Floats, saved_steps: Integers | None = None) -> Residual:
        """With `saved_steps`, the forward pass is kept in full as `flow`, unless it is a planner's."""
        self.evaluations += 1
        self.flow = None
        answered = self.mean_field(point)
        self.policy = self.passes.best_response(answered.paths, answered.crowding)
        self.produced, crowd = self._outcome_of(self.policy, saved_steps)
        if not stayed_stable(self.produced):
            return Residual(np.full(point.size, np.nan))
        values = self._flattened(self.produced, crowd and crowd.crowding) - point
        if crowd is None:
            return Residual(values)
        densities = crowd.densities
        cost_weights = np.sqrt(densities / densities.max(axis=1, keepdims=True))
        return Residual(values, np.append(np.ones(self.produced.size), cost_weights))

    def _outcome_of(self, policy: Policy, saved_steps: Integers | None) -> tuple[Floats, Crowd | None]:
        if isinstance(self.passes, PlannerPasses):
            return self.passes.priced_field(policy), None
        if saved_steps is None:
            return self.passes.field_and_crowd(policy)
        self.flow = self.passes.flow(policy, saved_steps)
        return self.flow.field, self.flow.crowd

    def _flattened(self, paths: Floats, crowding: Crowding | None) -> Floats:
        return np.append(paths / self._path_units, crowding.table / self._cost_units if crowding else [])


def _path_units(problem: GridProblem) -> Floats:
    """(channel, weight): each channel's mean size over the box."""
    types, weights = problem.lowest_rate.shape
    costs = problem.costs
    gradient = problem.motion.influence @ np.abs(problem.tables[:types, :weights]).mean(axis=2)
    length = (problem.lattice.high - problem.lattice.low) / 4
    loss_slope = problem.tables[:, -1].std() / length
    running_price = costs.running * loss_slope + costs.spread * length
    total_price = running_price * problem.duration + costs.terminal * loss_slope
    sizes = np.array([gradient, length, total_price, running_price])
    return np.where(sizes > 0, sizes, 1.0)


def _cost_units(problem: GridProblem) -> Floats:
    """(knot + 1, 1): the range of each cost under a cloud off the box's centre, or its size if it is flat.

    The guess's own range would not do: it vanishes at a symmetric equilibrium of clients who follow their mean.
    """
    if problem.density_costs is None:
        return np.ones((0, 1))
    lattice = problem.lattice
    width = lattice.high - lattice.low
    table = _crowding_under(problem, lattice.normal_mass(lattice.low + 0.7 * width, 0.1 * width), np.zeros(1)).table
    sizes = np.maximum(np.ptp(table, axis=1), 1e-3 * np.abs(table).max(axis=1))
    return np.repeat(np.where(sizes > 0, sizes, 1.0), [problem.knot_times.size, 1])[:, None]


def _crowding_under(problem: GridProblem, masses: Floats, times: Floats) -> Crowding:
    """For masses that stay as they are."""
    assert problem.density_costs
    densities = floored_densities(np.tile(masses, (times.size + 1, 1)), problem.lattice, problem.density_costs.floor)
    return crowding_of(problem.density_costs, problem.lattice, times, densities)
