import dataclasses

import numpy as np
import pytest

from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.pde import passes
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes, Unstable
from mfgfl_solvers.pde.problem import GridProblem

# The larger ones have several tiles.
SHAPES = [(23,), (4500,), (9, 12), (70, 67), (6, 7, 5), (33, 12, 13)]
STEPS = 12


def random_problem(shape, costs=Costs(0.0, 1.0, 0.3, 0.0), types=2):  # noqa: B008
    generator, weights = np.random.default_rng(len(shape)), len(shape)
    lattice = Lattice(np.zeros(weights), np.array(shape) - 1.0, shape)
    tables = generator.normal(size=(types, 2 * weights + 1, lattice.size))
    tables[:, weights:-1] **= 2
    noise = generator.uniform(0, 0.5, (types, weights))
    motion = Motion(0.005, STEPS, STEPS, 0.7, 1 / max(shape), 0.0, noise, np.full(types, 1 / types))
    mass = generator.random(lattice.size)
    box = np.ones((types, weights))
    table_of = np.tile(np.arange(types), (STEPS + 1, 1))
    return GridProblem(
        lattice, motion, costs, tables, table_of, 0 * box, 2 * box, box[0], mass / mass.sum(), motion.influence
    )


def move_by_definition(problem, kind, mass, rates, field):
    lattice, motion, weights = problem.lattice, problem.motion, len(problem.lattice.shape)
    for axis in reversed(range(weights)):
        gradient, noise = problem.tables[kind, [axis, weights + axis]]
        pull = motion.coupling * field[0, axis] + motion.consensus * (lattice.positions[axis] - field[1, axis])
        shift = -(rates[axis] * gradient + pull) * motion.dt
        spread = np.maximum(
            (motion.noise_variance[kind, axis] + rates[axis] ** 2 * noise) * motion.dt + shift**2, abs(shift)
        )
        moved, nodes = mass * (1 - spread), np.indices(lattice.shape).reshape(weights, -1)
        for sign in (1, -1):
            target = np.ravel_multi_index(
                nodes + sign * np.eye(weights, dtype=int)[axis, :, None], lattice.shape, mode="clip"
            )
            np.add.at(moved, target, mass * (spread + sign * shift) / 2)
        mass = moved
    return mass


def sweep(problem):
    engine = Passes(problem)
    field = engine.mean_field(engine.reference_policy())
    return engine.flow(engine.best_response(field), np.arange(STEPS + 1))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_forward_pass_is_the_chain_in_its_own_mean_field(shape):
    problem = random_problem(shape)
    flow, masses = sweep(problem), np.tile(problem.start_mass, (2, 1))
    for step in range(STEPS):
        gradient = np.einsum("kwn,kn->w", problem.tables[:, : len(shape)], masses) / 2
        field = np.array([gradient, problem.lattice.positions @ masses.mean(axis=0)])
        np.testing.assert_allclose(flow.field[step], field, rtol=1e-11, atol=1e-14)
        masses = np.array([move_by_definition(problem, k, masses[k], flow.policy[step, k], field) for k in range(2)])
    np.testing.assert_allclose(flow.masses[-1], masses, rtol=1e-11)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_two_passes_are_transposes(shape):
    problem = random_problem(shape, Costs(0.0, 1.0, 0.0, 0.0))
    problem = dataclasses.replace(problem, lowest_rate=problem.highest_rate)
    flow = sweep(problem)
    values = Passes(problem).least_values(flow.field, np.arange(STEPS + 1))
    pairings = np.vecdot(values, flow.masses)
    np.testing.assert_allclose(pairings, np.broadcast_to(pairings[-1], pairings.shape), rtol=0, atol=1e-14)


@pytest.mark.parametrize("shape", [(23,), (70, 67)])
def test_checkpoints_and_threads_change_no_bit(shape, monkeypatch):
    problem = random_problem(shape, Costs(1.0, 1.0, 0.3, 0.2))
    plain = sweep(problem)
    monkeypatch.setattr(passes, "_CACHED_POLICY_BYTES", 0)
    monkeypatch.setattr(passes, "_NODES_A_THREAD", 1)
    monkeypatch.setattr(passes, "_MOVES_TO_WAKE_THREADS", 0)
    assert len(Passes(problem).segments) > 2
    for name in ("field", "masses", "policy", "tallies"):
        np.testing.assert_array_equal(getattr(sweep(problem), name), getattr(plain, name))


def test_too_long_a_step_is_noticed():
    problem = random_problem((23,))
    engine = Passes(dataclasses.replace(problem, motion=problem.motion._replace(dt=1.0)))
    with pytest.raises(Unstable):
        engine.mean_field(engine.reference_policy())


@pytest.mark.parametrize("std", [0.0, 0.03, 0.06, 0.079, 0.081, 0.3])
def test_a_start_has_its_mean_and_the_nearest_spread_that_the_lattice_allows(std):
    lattice = Lattice(np.array([-3.0]), np.array([3.0]), (61,))
    mass, nodes = lattice.normal_mass(np.array([0.52]), np.array([std])), lattice.axes[0]
    assert mass @ nodes == pytest.approx(0.52, abs=1e-5)
    assert mass @ (nodes - 0.52) ** 2 == pytest.approx(max(std**2, 0.02 * 0.08), abs=1e-5)
