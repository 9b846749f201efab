import dataclasses

import numpy as np
import pytest
from scipy import sparse

from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.pde import driver, passes
from mfgfl_solvers.pde.high_order import STABLE_MOVES
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes, stayed_stable
from mfgfl_solvers.pde.positivity import make_positive
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE

# The larger ones have several tiles.
SHAPES = [(23,), (4500,), (9, 12), (70, 67), (6, 7, 5), (33, 12, 13)]
STEPS = 12
either_scheme = pytest.mark.parametrize("scheme", [MONOTONE, HIGH_ORDER], ids=["monotone", "high order"])


def random_problem(shape, costs=Costs(0.0, 1.0, 0.3, 0.0), scheme=MONOTONE, types=2):  # noqa: B008
    generator, weights = np.random.default_rng(len(shape)), len(shape)
    lattice = Lattice(np.zeros(weights), np.array(shape) - 1.0, shape)
    tables = generator.normal(size=(types, 2 * weights + 1, lattice.size))
    tables[:, weights:-1] **= 2
    noise = generator.uniform(0, 0.5, (types, weights))
    motion = Motion(0.005 / scheme.stages**2, STEPS, STEPS, 0.7, 1 / max(shape), 0.0, noise, np.full(types, 1 / types))
    mass = generator.random(lattice.size)
    box = np.ones((types, weights))
    table_of = np.tile(np.arange(types), (STEPS + 1, 1))
    return GridProblem(
        lattice, motion, costs, tables, table_of, 0 * box, 2 * box, box[0], mass / mass.sum(), motion.influence, scheme
    )


def sweep(problem):
    engine = Passes(problem)
    field = engine.mean_field(engine.reference_policy())
    return engine.flow(engine.best_response(field), np.arange(STEPS + 1))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_two_passes_are_transposes(shape):
    problem = random_problem(shape, Costs(0.0, 1.0, 0.0, 0.0))
    problem = dataclasses.replace(problem, lowest_rate=problem.highest_rate)
    flow = sweep(problem)
    values = Passes(problem).least_values(flow.field, np.arange(STEPS + 1))
    pairings = np.vecdot(values, flow.masses)
    np.testing.assert_allclose(pairings, np.broadcast_to(pairings[-1], pairings.shape), rtol=0, atol=1e-14)


def high_order_generator(problem, kind, rates, field):
    """As a matrix, with each difference's weights found from the polynomials that it must get right."""
    lattice, motion, weights = problem.lattice, problem.motion, len(problem.lattice.shape)
    offsets, nodes = np.arange(-3, 4), np.indices(lattice.shape).reshape(weights, -1)
    _, first, half_second, *_, sixth = np.linalg.inv(np.vander(offsets, increasing=True))
    matrix = sparse.csr_array((lattice.size, lattice.size))
    for axis in range(weights):
        gradient, noise = problem.tables[kind, [axis, weights + axis]]
        pull = motion.coupling * field[0, axis] + motion.consensus * (lattice.positions[axis] - field[1, axis])
        drift, base = -(rates[axis] * gradient + pull), motion.noise_variance[kind, axis]
        variance = base + rates[axis] ** 2 * noise
        damping = np.maximum(np.maximum(abs(pull), abs(pull + 2 * gradient)) - base, 0)
        is_inner = (nodes[axis] >= 3) & (nodes[axis] < lattice.shape[axis] - 3)
        for place in (0, 1, 2, 4, 5, 6):
            wide = drift * first[place] + variance * half_second[place] + damping * sixth[place] * 720 / 60
            narrow = (drift * offsets[place] + variance + damping) / 2 * (abs(offsets[place]) == 1)
            target = nodes + offsets[place] * np.eye(weights, dtype=int)[axis, :, None]
            pairs = np.arange(lattice.size), np.ravel_multi_index(target, lattice.shape, mode="clip")
            matrix += sparse.coo_array((np.where(is_inner, wide, narrow), pairs), shape=matrix.shape)
    return matrix - sparse.diags_array(matrix.sum(axis=1))


@pytest.mark.parametrize("shape", [*SHAPES, (5,), (8, 9, 7), (400, 16)])
def test_the_high_order_pass_is_runge_kutta_on_its_stencil(shape, monkeypatch):
    monkeypatch.setattr(passes, "make_positive", lambda *_: None)
    problem = random_problem(shape, scheme=HIGH_ORDER)
    flow, length = sweep(problem), 4 * problem.motion.dt

    def slope(row, masses):
        gradient = np.einsum("kwn,kn->w", problem.tables[:, : len(shape)], masses) / 2
        field = np.array([gradient, problem.lattice.positions @ masses.mean(axis=0)])
        np.testing.assert_allclose(flow.field[row], field, rtol=1e-11, atol=1e-14)
        return np.array([masses[k] @ high_order_generator(problem, k, flow.policy[row, k], field) for k in range(2)])

    masses = np.tile(problem.start_mass, (2, 1))
    for row in (0, 4):
        first = slope(row, masses)
        second = slope(row + 1, masses + length / 2 * first)
        third = slope(row + 2, masses + length / 2 * second)
        masses = masses + length / 6 * (first + 2 * second + 2 * third + slope(row + 3, masses + length * third))
    np.testing.assert_allclose(flow.masses[8], masses, rtol=1e-11, atol=1e-17)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_high_order_passes_are_transposes(shape, monkeypatch):
    monkeypatch.setattr(passes, "make_positive", lambda *_: None)
    problem = random_problem(shape, Costs(0.0, 1.0, 0.0, 0.0), HIGH_ORDER)
    problem = dataclasses.replace(problem, lowest_rate=problem.highest_rate)
    flow = sweep(problem)
    pairings = np.vecdot(Passes(problem).least_values(flow.field, np.arange(0, STEPS + 1, 4)), flow.masses[::4])
    np.testing.assert_allclose(pairings, np.broadcast_to(pairings[-1], pairings.shape), rtol=0, atol=1e-14)


@pytest.mark.parametrize("noise", [0.0, 0.1, 0.3, 0.6, 1.0, 2.0, 4.0, 300.0])
@pytest.mark.parametrize("slope", [-1.0, 1.0])
def test_no_mode_grows_at_the_longest_high_order_step(noise, slope):
    """Whether the drift leads into the walls or away from them."""
    problem = random_problem((41,), scheme=HIGH_ORDER, types=1)
    problem.tables[0, :2] = [slope * np.tanh(problem.lattice.positions[0] - 20), np.zeros(41)]
    still = problem.motion._replace(coupling=0.0, consensus=0.0, noise_variance=np.full((1, 1), noise))
    problem = dataclasses.replace(problem, motion=still)
    longest = problem.largest_stable_step(np.zeros(1), np.zeros(1))
    for rate in (0.0, 1.0, 2.0):
        z = longest * np.linalg.eigvals(high_order_generator(problem, 0, [rate], np.zeros((2, 1))).toarray())
        assert np.abs(1 + z + z**2 / 2 + z**3 / 6 + z**4 / 24).max() <= 1 + 1e-9


def test_no_wave_grows_under_any_stable_mix_of_drift_and_noise():
    angle, (shift, variance) = np.linspace(0, np.pi, 200)[:, None], np.random.default_rng(0).random((2, 3000)) ** 3
    powers, waves = np.vander(np.arange(-3, 4), increasing=True), np.exp(1j * angle * np.arange(-3, 4))
    _, first, half_second, *_, sixth = np.linalg.inv(powers) @ waves.T
    z = np.outer(first, shift) + np.outer(half_second, variance) + 12 * np.outer(sixth, np.maximum(shift - variance, 0))
    z /= np.max([shift / a + variance / b for a, b in STABLE_MOVES], axis=0)
    # Two axes share a step, each with a wave of its own.
    z = np.concatenate([z, 0.5 * (z + z[::-1, ::-1]), 0.5 * (z + z[:, ::-1])])
    assert np.abs(1 + z + z**2 / 2 + z**3 / 6 + z**4 / 24).max() <= 1 + 1e-9


def test_rippled_masses_become_positive_and_keep_their_moments():
    lattice = Lattice(np.array([-3.0, 5.0]), np.array([3.0, 9.0]), (41, 31))
    x, y = lattice.positions
    bell = np.exp(-4 * x**2 - 6 * (y - 7) ** 2 + 5 * x * (y - 7))
    masses = (bell + 2e-3 * np.cos(15 * x) * np.exp(-(x**2) - 3 * (y - 7) ** 2))[None]
    masses /= masses.sum()
    moments = np.array([x**0, x, y, x * x, x * y, y * y]).T
    before = masses @ moments
    assert masses.min() < -1e-6
    make_positive(masses, lattice)
    assert masses.min() >= 0
    np.testing.assert_allclose(masses @ moments, before, atol=1e-10)


@pytest.mark.parametrize("std", [0.0, 0.03, 0.109, 0.111])
def test_a_signed_start_has_a_normal_distributions_moments(std):
    lattice = Lattice(np.array([-3.0]), np.array([3.0]), (61,))
    mass, away = lattice.normal_mass(np.array([0.52]), np.array([std]), signed=True), lattice.axes[0] - 0.52
    np.testing.assert_allclose(mass @ away[:, None] ** np.arange(5), [1, 0, std**2, 0, 3 * std**4], atol=1e-9)


@either_scheme
@pytest.mark.parametrize(("shape", "types"), [((23,), 2), ((70, 67), 2), ((70, 67), 3), ((33, 12, 13), 1)])
def test_checkpoints_and_threads_change_no_bit(shape, types, scheme, monkeypatch):
    problem = random_problem(shape, Costs(1.0, 1.0, 0.3, 0.2), scheme, types)
    plain = sweep(problem)
    monkeypatch.setattr(passes, "_CACHED_POLICY_BYTES", 0)
    monkeypatch.setattr(driver, "_NODES_A_THREAD", 1)
    monkeypatch.setattr(driver, "_MOVES_TO_WAKE_THREADS", 0)
    assert len(Passes(problem).segments) > 2
    for name in ("field", "masses", "policy", "tallies"):
        np.testing.assert_array_equal(getattr(sweep(problem), name), getattr(plain, name))


@either_scheme
def test_too_long_a_step_is_noticed(scheme):
    problem = random_problem((23,), scheme=scheme)
    engine = Passes(dataclasses.replace(problem, motion=problem.motion._replace(dt=1.0)))
    assert not stayed_stable(engine.mean_field(engine.reference_policy()))
    assert stayed_stable(Passes(problem).mean_field(engine.reference_policy()))


@pytest.mark.parametrize("std", [0.0, 0.03, 0.06, 0.079, 0.081, 0.3])
def test_a_start_has_its_mean_and_the_nearest_spread_that_the_lattice_allows(std):
    lattice = Lattice(np.array([-3.0]), np.array([3.0]), (61,))
    mass, nodes = lattice.normal_mass(np.array([0.52]), np.array([std])), lattice.axes[0]
    assert mass @ nodes == pytest.approx(0.52, abs=1e-5)
    assert mass @ (nodes - 0.52) ** 2 == pytest.approx(max(std**2, 0.02 * 0.08), abs=1e-5)
