"""`compare` for the schedule engine, whose densities are normal."""

from dataclasses import replace

import numpy as np
import pytest

import mfgfl
from support import case, needs_public_data, quadratic

FEW = {"particles": 2000, "replicas": 2000}


def test_the_normals_are_those_of_sgd_on_a_quadratic():
    """A step multiplies the gap by a = 1 − ηΛh and adds the variance ησ². Averaging then removes the variance."""
    curvature, centres = np.array([1.0, 2.0, 3.0, 0.5]), np.array([1.0, -3.0])
    game = mfgfl.Game(
        client=[quadratic(name, [centre] * 4, curvature) for name, centre in zip("ab", centres, strict=True)],
        training={"rounds": 2, "local_steps": 5, "step": 0.1},
        dynamics={"aggregation": "rounds", "noise": 0.4},
        control={"min": 1.5, "max": 1.5},
    )
    found, factor = mfgfl.compare(mfgfl.solve(game), **FEW), 1 - 0.15 * curvature
    server = centres.mean() * (1 - factor**5)
    np.testing.assert_allclose(found.normal_clouds.mean[1], centres[:, None] + factor**5 * (server - centres[:, None]))
    variance = 0.1 * 0.4**2 * (1 - factor**10) / (1 - factor**2)
    np.testing.assert_allclose(found.normal_clouds.covariance[1, 0], np.diag(variance), atol=1e-12)
    assert found.particles.agrees
    assert found.fedavg.agrees


def test_equation_35_matches_its_particles_and_their_costs():
    found = mfgfl.compare(
        mfgfl.solve(case("sgd_noise", solver__engine="schedule", grid={})), particles=4000, replicas=0
    )
    assert found.particles.agrees
    assert found.particles.cost == pytest.approx(found.equilibrium.cost, rel=0.01)


def test_a_double_well_is_named_as_not_normal():
    game = mfgfl.load_game("double_well", {"solver.engine": "schedule", "grid": {}, "control.min": 1, "control.max": 1})
    found = mfgfl.compare(mfgfl.solve(game), particles=4000, replicas=0)
    assert (found.particles.agrees, found.cause) == (False, "not normal")
    assert f"not normal: '{found.equilibrium.types[0]}' (time" in found.verdict


def test_a_joint_plan_carries_the_servers_numbers():
    """With full batches and all clients nothing is random, so the copies' server is that of `train`."""
    game = mfgfl.load_game("joint_plan", {"training.fraction": 1, "training.batch": "all", "training.rounds": 3})
    plan = replace(mfgfl.solve(game), server_step=np.array([2.0, 0.5, 1.0]), server_momentum=np.array([0, 0.7, 0.3]))
    found, run = mfgfl.compare(plan, particles=2, replicas=2), mfgfl.train(game, plan)
    assert found.fedavg.server_gap < 1e-12
    moves = found.normal_clouds.server[1:] - run.server[:-1]
    momentum = np.diff(run.server, axis=0) / plan.server_step[:, None]
    np.testing.assert_allclose(momentum[1:], plan.server_momentum[1:, None] * momentum[:-1] + moves[1:], atol=1e-12)


def test_the_command_saves_shows_and_plots(cli):
    outcome = cli("compare", "server_plan", "--particles", 500, "--replicas", 500, "--json", "-o", "c.h5")
    assert outcome.json["fedavg"]["joint_distance"] > 0
    assert cli("show", "c.h5", "--json").json == outcome.json
    assert cli("plot", "c.h5").status == 0


def test_a_network_is_refused_before_it_is_solved(cli):
    outcome = cli("compare", "synthetic", "--set", "data.model=mlp")
    assert outcome.status == 2
    assert "network" in outcome.err


@pytest.mark.slow
@needs_public_data
def test_eleven_weights_on_the_heart_data():
    found = mfgfl.compare(mfgfl.solve(case("heart_schedule")))
    assert found.fedavg.distance < 0.15
    assert found.particles.agrees


@pytest.fixture(scope="module")
def thin_cloud():
    """Client d has three rows for three weights, so its cloud is nearly flat."""
    return mfgfl.solve(case("thin_cloud"))


@pytest.mark.parametrize("seed", [44, 1, 2, 3])
def test_across_a_thin_cloud_the_joint_distance_is_near_its_floor(thin_cloud, seed):
    for count in (1000, 10_000):
        check = mfgfl.compare(thin_cloud, particles=count, replicas=0, seed=seed).particles
        assert check.agrees
        assert check.joint_distance < 2.5 * check.sampling_floor


def test_more_copies_are_not_advised_for_a_gap_that_they_confirm(thin_cloud):
    """Batches from three rows are not normal, so FedAvg's gap stays as the floor falls."""
    few, many = (mfgfl.compare(thin_cloud, particles=5000, replicas=count) for count in (10_000, 200_000))
    assert many.fedavg.distance == pytest.approx(few.fedavg.distance, abs=few.fedavg.sampling_floor)
    assert (many.fedavg.agrees, many.cause) == (False, "not normal")
    assert "--replicas" not in many.verdict
