"""The game's two equations, solved on a grid in plain NumPy. The compiled passes in `pde` are tested against this.

A client with the loss L and the rate Λ moves, weight by weight, with the drift b and the variance rate a:

    b = −Λ ∇L − β m − κ (w − w̄),    a = σ² + Λ² s²,    and so its generator is  G v = Σ (b ∂v + a/2 ∂²v).

Under FedProx, ∇L in the first term also has μ_prox (w − the round's first model).

The mean field is the clients' mean gradient m and mean model w̄. Given that, the value v of each type solves the
Hamilton-Jacobi-Bellman (HJB) equation, backwards from the terminal cost. F is the loss that it pays:

    −∂v/∂t = min over Λ of { G v + ρ/2 |Λ − λ_ref|² } + q F + ε/2 |w − w̄|²,    v(T) = q_T F + ε_T/2 |w − w̄|²

The minimiser is the policy. Given that, the density μ of each type solves the Fokker-Planck equation, forwards:

    ∂μ/∂t = Gᵀ μ = Σ (−∂(b μ) + ∂²(a μ)/2)

At an equilibrium, `forward` returns the mean field that `backward` was given. `equilibrium.py` searches for one.

In the code, β is `coupling`, κ `consensus`, μ_prox `proximal`, σ² `noise_variance`, s² `gradient_variance`, ρ `effort`,
q `running` and ε `spread`.

A scheme is its space operators along one axis, `value_change` and its transpose `mass_change`, and a way to `advance`
in time. A stage is one evaluation of the changes, and the mean field and the policy have a row for each. `motion.dt`
and `motion.steps` count stages, so a Runge-Kutta step lasts 4 dt. A change is an equation's right side times dt.

Only the kernels have a σ that varies or is correlated, take the grid's exact minimum for the exploitability, clip a
trial mean field that would be unstable, and drop the value's constant at an averaging.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, PUSH_PRICE, SERVER, SPREAD_PRICE
from mfgfl_solvers.pde.coefficients import TIE_BREAKER
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.high_order import FIRST, RAMP, SECOND, SIXTH
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats

Change = Callable[[int, Floats], Floats]
"""From the stage within a time step, and the state (type, node), to one axis's part of its change."""


class Axis:
    """The equations' coefficients along one weight, at one stage. Arrays are (type, node), or broadcast to that."""

    def __init__(self, problem: GridProblem, field: Floats, stage: int, weight: int) -> None:
        motion = problem.motion
        costs = problem.costs
        lattice = problem.lattice
        weights = len(lattice.shape)
        tables = problem.tables[problem.table_of[stage]]
        position = lattice.positions[weight]
        offset = position - field[stage, SERVER, weight]
        anchor = field[stage - stage % motion.round_steps, SERVER, weight]  # FedProx pulls to the round's first model.

        self.dt = motion.dt
        self.spacing = lattice.spacing[weight]
        self.points = lattice.shape[weight]
        self.stride = lattice.strides[weight]
        self.uncontrolled_drift = -motion.coupling * field[stage, MEAN_GRADIENT, weight] - motion.consensus * offset
        self.gradient = tables[:, weight] + motion.proximal * (position - anchor)
        self.noise_variance = motion.noise_variance[:, weight, None]
        self.gradient_variance = tables[:, weights + weight]
        self.lowest = problem.lowest_rate[:, weight, None]
        self.highest = problem.highest_rate[:, weight, None]
        self.reference = problem.reference_rate[weight]
        self.effort = costs.effort + TIE_BREAKER
        self.state_cost = costs.spread / 2 * offset**2
        if weight == weights - 1:  # The loss is paid once, with the last axis.
            self.state_cost = self.state_cost + costs.running * tables[:, -1]
        if field.shape[1] > PUSH_PRICE:  # A social planner's clients also pay for their effect on the mean field.
            push = motion.consensus * offset - motion.coupling * tables[:, weight]
            effect = field[stage, PUSH_PRICE, weight] * push + field[stage, SPREAD_PRICE, weight] * offset
            self.state_cost = self.state_cost + problem.leverage[:, None] * effect

    def drift_at(self, rate: Floats) -> Floats:
        return self.uncontrolled_drift - rate * self.gradient

    def variance_at(self, rate: Floats) -> Floats:
        return self.noise_variance + rate**2 * self.gradient_variance

    def running_cost(self, rate: Floats) -> Floats:
        return self.effort / 2 * (rate - self.reference) ** 2 + self.state_cost

    def apply(self, matrix: Floats, rows: Floats) -> Floats:
        """A matrix (point, point), along this axis."""
        return (matrix @ rows.reshape(-1, self.points, self.stride)).reshape(rows.shape)


@cache
def differences(points: int, spacing: float, radius: int) -> Floats:
    """The matrices of ∂, ∂² and h⁴ ∂⁶ / 60, over seven nodes if the radius is 3.

    Otherwise, and near a wall, they span three nodes, and the last is ∂² / 2. A neighbour beyond a wall
    takes the last node's value.
    """
    matrices = np.zeros((3, points, points))
    for node in range(points):
        is_inner = radius == 3 and 3 <= node < points - 3
        stencil = zip(FIRST, SECOND, SIXTH, strict=True) if is_inner else [(0.5, 1.0, 0.5)]
        for cells, (first, second, sixth) in enumerate(stencil, start=1):
            for side in (-1, 1):
                weights = np.array([side * first / spacing, second / spacing**2, sixth / spacing**2])
                matrices[:, node, np.clip(node + side * cells, 0, points - 1)] += weights
                matrices[:, node, node] -= weights
    return matrices


def euler(start: Floats, changes: list[Change], length: float) -> Floats:
    """The axes take turns. The length, in units of dt, is 1 unless the step is cut short to land on a fault."""
    state = start
    for change in changes:
        state = state + change(0, state)
    return start + length * (state - start)


def runge_kutta(start: Floats, changes: list[Change], length: float) -> Floats:
    def total(stage: int, state: Floats) -> Floats:
        return np.sum([change(stage, state) for change in changes], axis=0)

    k1 = length * total(0, start)
    k2 = length * total(1, start + k1 / 2)
    k3 = length * total(2, start + k2 / 2)
    k4 = length * total(3, start + k3)
    return start + (k1 + 2 * k2 + 2 * k3 + k4) / 6


class Monotone:
    """A Markov chain that moves by at most one cell in a step. Compiled in `pde/monotone.py`."""

    advance = staticmethod(euler)

    def diffusion_at(self, axis: Axis, rate: Floats) -> Floats:
        """What gives a move the variance of an Euler step, or else the least that keeps its probabilities positive."""
        drift = axis.drift_at(rate)
        return np.maximum(axis.variance_at(rate) + drift**2 * axis.dt, abs(drift) * axis.spacing)

    def best_rate(self, axis: Axis, first_difference: Floats, second_difference: Floats) -> Floats:
        """As if that maximum added nothing. The Hamiltonian is then curvature Λ² / 2 − pull Λ, plus a constant."""
        curvature = second_difference * (axis.gradient_variance + axis.gradient**2 * axis.dt) + axis.effort
        slope = first_difference + second_difference * axis.uncontrolled_drift * axis.dt
        pull = axis.gradient * slope + axis.effort * axis.reference
        better_end = np.where(pull > curvature * (axis.lowest + axis.highest) / 2, axis.highest, axis.lowest)
        return np.where(curvature > 0, np.clip(pull / curvature, axis.lowest, axis.highest), better_end)

    def value_change(self, axis: Axis, value: Floats) -> tuple[Floats, Floats]:
        """With the best rate."""
        first, second, _ = differences(axis.points, axis.spacing, radius=1)
        first_difference = axis.apply(first, value)
        second_difference = axis.apply(second, value)
        rate = self.best_rate(axis, first_difference, second_difference)
        generated = axis.drift_at(rate) * first_difference + self.diffusion_at(axis, rate) / 2 * second_difference
        return axis.dt * (generated + axis.running_cost(rate)), rate

    def mass_change(self, axis: Axis, mass: Floats, rate: Floats) -> Floats:
        first, second, _ = differences(axis.points, axis.spacing, radius=1)
        carried = axis.apply(first.T, axis.drift_at(rate) * mass)
        diffused = axis.apply(second.T, self.diffusion_at(axis, rate) / 2 * mass)
        return axis.dt * (carried + diffused)


class HighOrder:
    """Differences of sixth order. Compiled in `pde/high_order.py`."""

    advance = staticmethod(runge_kutta)

    def damping_at(self, axis: Axis) -> Floats:
        """It removes ripples where the noise does not. No choice of rate changes it."""
        fastest = np.maximum(abs(axis.drift_at(axis.lowest)), abs(axis.drift_at(axis.highest)))
        return np.maximum(fastest * axis.spacing - axis.noise_variance, 0)

    def best_rate(self, axis: Axis, first_difference: Floats, second_difference: Floats) -> Floats:
        """The minimiser of curvature Λ² / 2 − pull Λ, with any jump smoothed over at least `RAMP` cells."""
        curvature = second_difference * axis.gradient_variance + axis.effort
        pull = axis.gradient * first_difference + axis.effort * axis.reference
        middle = (axis.lowest + axis.highest) / 2
        pull_across_ramp = abs(axis.gradient * second_difference) * RAMP * axis.spacing
        least_curvature = pull_across_ramp / (axis.highest - axis.lowest + 1e-100) + np.minimum(curvature, 0)
        divisor = np.maximum(np.maximum(curvature, least_curvature), TIE_BREAKER)
        return np.clip(middle + (pull - curvature * middle) / divisor, axis.lowest, axis.highest)

    def value_change(self, axis: Axis, value: Floats) -> tuple[Floats, Floats]:
        """With the best rate."""
        first, second, sixth = differences(axis.points, axis.spacing, radius=3)
        first_difference = axis.apply(first, value)
        second_difference = axis.apply(second, value)
        rate = self.best_rate(axis, first_difference, second_difference)
        generated = axis.drift_at(rate) * first_difference + axis.variance_at(rate) / 2 * second_difference
        damped = self.damping_at(axis) * axis.apply(sixth, value)
        return axis.dt * (generated + damped + axis.running_cost(rate)), rate

    def mass_change(self, axis: Axis, mass: Floats, rate: Floats) -> Floats:
        first, second, sixth = differences(axis.points, axis.spacing, radius=3)
        carried = axis.apply(first.T, axis.drift_at(rate) * mass)
        diffused = axis.apply(second.T, axis.variance_at(rate) / 2 * mass)
        damped = axis.apply(sixth.T, self.damping_at(axis) * mass)
        return axis.dt * (carried + diffused + damped)


_SCHEMES: dict[str, Monotone | HighOrder] = {"monotone": Monotone(), "high_order": HighOrder()}


def backward(problem: GridProblem, field: Floats, crowding: Crowding | None = None) -> tuple[Floats, Floats]:
    """The HJB equation in a mean field (stage, channel, weight), and perhaps with costs of the density.

    Returns the values (time step, type, node), after any averaging, and the policy (stage, type, weight, node).
    """
    scheme = _SCHEMES[problem.scheme.name]
    stages = problem.scheme.stages
    policy = np.empty((problem.motion.steps, *problem.lowest_rate.shape, problem.lattice.size))

    def along(weight: int, count: int, value: Floats) -> Floats:
        stage = last - 1 - count
        change, policy[stage, :, weight] = scheme.value_change(Axis(problem, field, stage, weight), value)
        return change

    def crowded(costs: Crowding, count: int, value: Floats) -> Floats:
        return problem.motion.dt * costs.running_at(problem.row_times[[last - 1 - count]]) + np.zeros_like(value)

    changes: list[Change] = [partial(along, weight) for weight in range(len(problem.lattice.shape))]
    changes += [partial(crowded, crowding)] if crowding else []
    offsets = problem.lattice.positions - field[-1, SERVER, :, None]
    value = problem.costs.terminal * problem.tables[problem.table_of[-1], -1]
    value += problem.costs.terminal_spread / 2 * np.sum(offsets**2, axis=0) + _price(problem, field, -1, SPREAD_PRICE)
    values = [value + crowding.table[-1] if crowding else value]
    for last in range(problem.motion.steps, 0, -stages):
        value = values[-1]
        if problem.motion.averages_before(last):  # Wherever a client is, it goes on from the server's model.
            at_server = value @ problem.point_mass(field[last, SERVER])
            value = at_server[:, None] + _price(problem, field, last, PUSH_PRICE)
        values.append(scheme.advance(value, changes, stages * problem.stage_lengths[last - 1]))
    return np.array(values[::-1]), policy


def forward(problem: GridProblem, policy: Floats) -> tuple[Floats, Floats]:
    """The Fokker-Planck equation under a policy.

    Returns the masses (time step, type, node), before any averaging, and the mean field that they make.
    """
    scheme = _SCHEMES[problem.scheme.name]
    stages = problem.scheme.stages
    field = np.empty((problem.motion.steps + 1, 2, len(problem.lattice.shape)))

    def measure(stage: int, mass: Floats) -> None:
        gradients = problem.tables[problem.table_of[stage], : field.shape[2]]
        field[stage, MEAN_GRADIENT] = problem.motion.influence @ np.vecdot(gradients, mass[:, None])
        field[stage, SERVER] = problem.lattice.positions @ (problem.motion.influence @ mass)

    def along(weight: int, count: int, mass: Floats) -> Floats:
        stage = first + count
        if weight == weights[0]:  # No axis has moved this stage's masses yet.
            measure(stage, mass)
        return scheme.mass_change(Axis(problem, field, stage, weight), mass, policy[stage, :, weight])

    weights = range(len(problem.lattice.shape))[::-1]  # A transpose reverses their order.
    changes: list[Change] = [partial(along, weight) for weight in weights]
    masses = [np.tile(problem.start_mass, (len(problem.shares), 1))]
    for first in range(0, problem.motion.steps, stages):
        mass = masses[-1]
        if problem.motion.averages_before(first):
            measure(first, mass)
            mass = np.tile(problem.point_mass(field[first, SERVER]), (len(mass), 1))
        masses.append(scheme.advance(mass, changes, stages * problem.stage_lengths[first]))
    measure(-1, masses[-1])
    return np.array(masses), field


def _price(problem: GridProblem, field: Floats, stage: int, channel: int) -> Floats:
    """(type, node): what a social planner's clients pay for moving the server's model. Others pay nothing."""
    price = field[stage, channel] if field.shape[1] > channel else np.zeros(field.shape[2])
    return problem.leverage[:, None] * (price @ (problem.lattice.positions - field[stage, SERVER, :, None]))
