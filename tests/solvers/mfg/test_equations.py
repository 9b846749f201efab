"""The compiled passes of both schemes against the plain NumPy ones, and those against a closed form."""

from dataclasses import replace

import numpy as np
import pytest

from mfgfl_solvers.mfg import equations
from mfgfl_solvers.motion import PUSH_PRICE, SERVER, SPREAD_PRICE, Costs, Motion
from mfgfl_solvers.noise import GeneralNoise
from mfgfl_solvers.pde import driver, passes
from mfgfl_solvers.pde.crowding import Crowding, DensityCosts
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.noise_table import tabulate_noise
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.pde.planner import PlannerPasses
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE
from mfgfl_solvers.pde.statistics import policy_cost

STAGES = 24
CLOSE = {"rtol": 1e-9, "atol": 1e-11}
either_scheme = pytest.mark.parametrize("scheme", [MONOTONE, HIGH_ORDER], ids=["monotone", "high order"])
any_shape = pytest.mark.parametrize("shape", [(23,), (900,), (40, 21), (33, 9, 10)], ids=str)


@pytest.fixture(autouse=True)
def small_tiles_and_signed_masses(monkeypatch):
    monkeypatch.setattr(driver, "_TILE_NODES", 400)
    monkeypatch.setattr(passes, "make_positive", lambda *_: None)


def rough_problem(shape, scheme):
    """Random tables and a different spacing on each axis, so that no term can hide behind another."""
    generator = np.random.default_rng(len(shape))
    weights = len(shape)
    half_width = generator.uniform(0.3, 0.7, weights) * shape
    lattice = Lattice(-half_width, half_width, shape)
    tables = generator.normal(size=(3, 2 * weights + 1, lattice.size))
    tables[:, weights:-1] **= 2
    mass = generator.random(lattice.size)
    motion = Motion(
        dt=0.005 / scheme.stages**2,
        steps=STAGES,
        round_steps=STAGES,
        coupling=0.7,
        consensus=1 / max(shape),
        proximal=0.0,
        noise_variance=generator.uniform(0, 0.5, (2, weights)),
        influence=np.array([0.3, 0.7]),
    )
    return GridProblem(
        lattice=lattice,
        motion=motion,
        costs=Costs(running=0.8, terminal=1.1, effort=0.3, spread=0.2 / max(shape), terminal_spread=0.1 / max(shape)),
        tables=tables,
        table_of=np.tile([0, 1], (STAGES + 1, 1)),
        lowest_rate=generator.uniform(-0.3, 0.3, (2, weights)),
        highest_rate=generator.uniform(1.5, 2, (2, weights)),
        reference_rate=generator.uniform(0.5, 1, weights),
        start_mass=mass / mass.sum(),
        shares=np.array([0.45, 0.55]),
        scheme=scheme,
    )


def in_rounds(problem):
    motion = problem.motion._replace(
        round_steps=8, coupling=0.0, consensus=0.0, proximal=1 / max(problem.lattice.shape)
    )
    return replace(problem, motion=motion)


def with_a_fault(problem):
    """From the middle on, the second type has another loss. Two steps are cut short."""
    table_of = problem.table_of.copy()
    table_of[STAGES // 2 :, 1] = 2
    lengths = np.ones(STAGES // problem.scheme.stages)
    lengths[lengths.size // 2 - 1 :][:2] = 0.3, 0.7
    return replace(problem, table_of=table_of, step_lengths=lengths)


def without_gradient_noise(problem):
    tables = problem.tables.copy()
    tables[:, len(problem.lattice.shape) : -1] = 0
    return replace(problem, tables=tables)


def with_crowding(problem):
    costs = DensityCosts(
        lambda times, lattice, density: np.log(density), lambda times, lattice, density: density, 1, 1e-6
    )
    return replace(problem, density_costs=costs, knot_steps=np.arange(7) * STAGES // problem.scheme.stages // 6)


VARIANTS = [lambda problem: problem, in_rounds, with_a_fault, without_gradient_noise, with_crowding]
VARIANT_NAMES = ["continuous", "rounds and proximal", "fault", "no gradient noise", "crowding"]


def random_field(problem, channels):
    return np.random.default_rng(7).normal(0, 0.3, (STAGES + 1, channels, len(problem.lattice.shape)))


def random_crowding(problem):
    if problem.density_costs is None:
        return None
    table = np.random.default_rng(8).normal(size=(problem.knot_times.size + 1, problem.lattice.size))
    return Crowding(problem.lattice, problem.knot_times, table)


def step_starts(problem):
    return np.arange(0, STAGES + 1, problem.scheme.stages)


@either_scheme
@any_shape
@pytest.mark.parametrize("channels", [2, 4], ids=["nash", "social"])
@pytest.mark.parametrize("variant", VARIANTS, ids=VARIANT_NAMES)
def test_the_policy_the_masses_and_the_mean_field_are_the_plain_ones(shape, scheme, variant, channels):
    problem = variant(rough_problem(shape, scheme))
    given = random_field(problem, channels), random_crowding(problem)
    compiled = Passes(problem)
    flow = compiled.flow(compiled.best_response(*given), np.arange(STAGES + 1))
    _, policy = equations.backward(problem, *given)
    masses, field = equations.forward(problem, policy)
    assert np.mean((problem.lowest_rate[..., None] < policy) & (policy < problem.highest_rate[..., None])) > 0.05
    np.testing.assert_allclose(flow.policy[:-1], policy, rtol=0, atol=1e-8)
    np.testing.assert_allclose(flow.masses[step_starts(problem)], masses, **CLOSE)
    np.testing.assert_allclose(flow.field, field, **CLOSE)


@either_scheme
@any_shape
@pytest.mark.parametrize("channels", [2, 4], ids=["nash", "social"])
@pytest.mark.parametrize("variant", VARIANTS, ids=VARIANT_NAMES)
def test_the_least_values_are_the_plain_ones(shape, scheme, variant, channels, monkeypatch):
    """The plain rate is the exact minimiser where it has no ramp, and where the noise keeps the maximum idle."""
    monkeypatch.setattr(equations, "RAMP", 0.0)
    problem = variant(rough_problem(shape, scheme))
    if scheme is MONOTONE:
        problem = replace(problem, motion=problem.motion._replace(noise_variance=problem.motion.noise_variance + 20))
    field, crowding = random_field(problem, channels), random_crowding(problem)
    values, _ = equations.backward(problem, field, crowding)
    np.testing.assert_allclose(Passes(problem).least_values(field, step_starts(problem), crowding), values, **CLOSE)


@any_shape
def test_where_the_chain_adds_diffusion_its_least_value_is_below_the_policys(shape):
    problem = rough_problem(shape, MONOTONE)
    field = random_field(problem, 2)
    gain = equations.backward(problem, field)[0] - Passes(problem).least_values(field, step_starts(problem))
    assert gain.min() > -1e-12
    assert gain.max() > 1e-4


@any_shape
@pytest.mark.parametrize("variant", VARIANTS[:4], ids=VARIANT_NAMES[:4])
def test_the_chains_tallied_cost_is_the_plain_value_of_the_start(shape, variant):
    """With one rate to choose from, the policy does not depend on the mean field that it makes."""
    problem = variant(rough_problem(shape, MONOTONE))
    problem = replace(problem, lowest_rate=problem.highest_rate)
    compiled = Passes(problem)
    flow = compiled.flow(compiled.reference_policy())
    values, _ = equations.backward(problem, flow.field)
    np.testing.assert_allclose(policy_cost(problem, flow), values[0] @ problem.start_mass, **CLOSE)


@any_shape
def test_a_planners_prices_are_expectations_over_the_plain_passes(shape):
    problem = rough_problem(shape, MONOTONE)
    lattice = problem.lattice
    field = random_field(problem, 4)
    compiled = PlannerPasses(problem)
    priced = compiled.priced_field(compiled.best_response(field))
    values, policy = equations.backward(problem, field)
    masses, produced = equations.forward(problem, policy)
    for weight, spacing in enumerate(lattice.spacing):
        slopes = np.gradient(values.reshape(-1, 2, *shape), spacing, axis=2 + weight).reshape(values.shape)
        position = lattice.positions[weight]
        is_inner = (position > position.min()) & (position < position.max())
        push_price = np.vecdot(masses * is_inner, slopes) @ problem.shares
        spread_price = problem.costs.spread * (produced[:, SERVER, weight] - masses @ position @ problem.shares)
        np.testing.assert_allclose(priced[:-1, PUSH_PRICE, weight], push_price[:-1], **CLOSE)
        np.testing.assert_allclose(priced[:-1, SPREAD_PRICE, weight], spread_price[:-1], **CLOSE)


@either_scheme
@pytest.mark.parametrize("shape", [(40, 21), (33, 9, 10)], ids=str)
def test_correlated_noise_adds_products_of_first_differences(shape, scheme):
    plain = rough_problem(shape, scheme)
    lattice = plain.lattice
    weights = len(shape)
    factor = np.random.default_rng(3).normal(0, 0.5, (weights, weights))
    covariance = factor @ factor.T
    noise = tabulate_noise(GeneralNoise((factor,), np.zeros(2, int)), lattice, 1.0)
    compiled = Passes(replace(plain, noise=noise))
    plain = replace(
        plain, motion=plain.motion._replace(noise_variance=plain.motion.noise_variance + np.diag(covariance))
    )
    flow = compiled.flow(compiled.reference_policy(), step_starts(plain))
    places = np.indices(shape).reshape(weights, -1)
    is_inner = (places >= scheme.radius) & (places < np.array(shape)[:, None] - scheme.radius)

    def slope_transposed(weight, rows):
        first = equations.differences(shape[weight], lattice.spacing[weight], scheme.radius)[0]
        return equations.Axis(plain, flow.field, 0, weight).apply(first.T, rows)

    def correlated(count, mass):
        total = 0.0
        for one, other in zip(*np.tril_indices(weights, -1), strict=True):
            sent = covariance[one, other] * is_inner[one] * is_inner[other] * mass
            total += slope_transposed(one, slope_transposed(other, sent))
        return plain.motion.dt * total

    operators = equations.HighOrder() if scheme is HIGH_ORDER else equations.Monotone()
    changes = [
        lambda count, mass, weight=weight: operators.mass_change(
            equations.Axis(plain, flow.field, count, weight), mass, plain.reference_rate[weight]
        )
        for weight in reversed(range(weights))
    ]
    if scheme is HIGH_ORDER:
        moved = equations.runge_kutta(flow.masses[0], [*changes, correlated], 4)
    else:
        moved = equations.euler(flow.masses[0], changes, 1) + correlated(0, flow.masses[0])
    np.testing.assert_allclose(flow.masses[1], moved, **CLOSE)

    only_terminal = replace(plain, costs=Costs(0.0, 1.0, 0.0, 0.0), lowest_rate=plain.highest_rate)
    compiled = Passes(replace(only_terminal, noise=noise))
    flow = compiled.flow(compiled.reference_policy(), step_starts(plain))
    pairings = np.vecdot(compiled.least_values(flow.field, step_starts(plain)), flow.masses)
    np.testing.assert_allclose(pairings - pairings[0], 0, atol=1e-14)


@pytest.mark.parametrize(("scheme", "error"), [(MONOTONE, 2e-3), (HIGH_ORDER, 1e-7)], ids=["monotone", "high order"])
def test_the_plain_passes_meet_a_regulators_closed_form(scheme, error):
    """With ∇L = 1, the rate is the velocity −ẇ. For ρ = 1 and a terminal cost of w² / 2, v = P w² / 2 − σ² log(P) / 2,

    where P = 1 / (2 − t). So Λ = P w, and the mean has halved at t = 1.
    """
    lattice = Lattice(np.array([-4.0]), np.array([4.0]), (81,))
    (position,) = lattice.positions
    stages = 800
    one = np.ones((1, 1))
    problem = GridProblem(
        lattice=lattice,
        motion=Motion(1 / stages, stages, stages, 0.0, 0.0, 0.0, 0.25 * one, one[0]),
        costs=Costs(running=0.0, terminal=1.0, effort=1.0, spread=0.0),
        tables=np.array([[position**0, 0 * position, position**2 / 2]]),
        table_of=np.zeros((stages + 1, 1), int),
        lowest_rate=-5 * one,
        highest_rate=5 * one,
        reference_rate=np.zeros(1),
        start_mass=lattice.normal_mass(np.array([0.4]), np.array([0.3])),
        shares=one[0],
        scheme=scheme,
    )
    values, policy = equations.backward(problem, np.zeros((stages + 1, 2, 1)))
    _, field = equations.forward(problem, policy)
    near = abs(position) < 1
    np.testing.assert_allclose(values[0, 0, near], position[near] ** 2 / 4 + 0.25 * np.log(2) / 2, atol=error)
    assert field[-1, SERVER, 0] == pytest.approx(0.2, abs=error)
