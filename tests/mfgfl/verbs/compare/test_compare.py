import dataclasses
import json

import numba
import numpy as np
import pytest

import mfgfl
from closed_forms import sgd_rounds
from support import CASES, SHARED, case, needs_public_data, quadratic, solved


@pytest.mark.parametrize("name", ["smooth", "bang_bang", pytest.param("sgd_noise", marks=pytest.mark.slow)])
def test_particles_match_the_density(name):
    particles = mfgfl.compare(solved(name), particles=100_000, replicas=0).particles
    assert particles.distance <= 0.03
    assert particles.agrees
    np.testing.assert_allclose(particles.time, np.arange(1, 11) / 10)


@pytest.mark.parametrize("factor", [0.8, 1.2])
def test_particles_with_the_wrong_noise_disagree(factor):
    other = case("smooth", dynamics__noise=0.3 * factor)
    comparison = mfgfl.compare(solved("smooth"), game=other, particles=100_000, replicas=0)
    assert not comparison.particles.agrees
    assert "another game" in comparison.verdict


def test_particles_make_their_own_mean_field():
    other = case("smooth").updated({"client.a.share": 0.1})
    assert mfgfl.compare(solved("smooth"), game=other, particles=2000, replicas=0).particles.server_gap > 0.1


def test_a_box_that_is_too_small_is_blamed_on_the_grid():
    result = mfgfl.solve(case("smooth", grid__bounds=[[-2.8, 0.2]], grid__points=201))
    assert mfgfl.compare(result, particles=20_000, replicas=0).cause == "grid"


def test_a_tiny_sample_is_called_weak():
    assert "use more --particles" in mfgfl.compare(solved("peer"), particles=20, replicas=0).verdict


def test_the_samples_own_server_is_blamed_on_its_size():
    clients = [{"loss": {"kind": "double_well"}}, {"share": 0, "loss": {"kind": "linear", "slope": 0}}]
    training, start = {"rounds": 2, "local_steps": 5}, {"mean": -1, "std": 0.5}
    game = mfgfl.Game(client=clients, training=training, start=start, dynamics={"aggregation": "rounds"})
    assert mfgfl.compare(mfgfl.solve(game), particles=500, replicas=0).cause == "sample size"


def small_federation(**settings):
    game = mfgfl.load_game("fedavg", {"training.rounds": 2, "training.local_steps": 20, "grid.points": 41})
    return game.updated({key.replace("__", "."): value for key, value in settings.items()})


def test_a_seed_gives_the_same_numbers_on_any_number_of_threads():
    result, threads = mfgfl.solve(small_federation()), numba.get_num_threads()
    shared = mfgfl.compare(result, particles=6000, replicas=1500, seed=3)
    numba.set_num_threads(1)
    try:
        assert mfgfl.compare(result, particles=6000, replicas=1500, seed=3) == shared
    finally:
        numba.set_num_threads(threads)
    assert mfgfl.compare(result, particles=6000, replicas=1500, seed=4).particles != shared.particles


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"training__algorithm": "fedprox", "training__proximal": 2.0, "data__l2": 0.3},
        {"fault": [{"client": "clinic1", "time": 0.5, "labels": "flipped"}], "dynamics__noise": 0.05},
        {"training__averaging": "uniform", "cost__spread": 1.0, "start__std": 0.05},
        pytest.param(
            {"data__generator__features": 2, "solver__engine": "grid", "grid__points": 17, "training__local_steps": 8},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_density_predicts_real_fedavg(settings):
    comparison = mfgfl.compare(mfgfl.solve(small_federation(**settings)), particles=5000, replicas=5000)
    assert comparison.particles.distance < 0.06
    assert comparison.particles.joint_distance < 0.06
    assert comparison.fedavg.distance < 0.1
    assert comparison.fedavg.server_gap < 1e-4
    assert comparison.cause == ""


def test_replicas_have_the_moments_of_minibatch_sgd():
    rows = {"a": np.array([0.0, 1.0, 5.0]), "b": np.array([-2.0, 2.0, -4.0])}
    data = {
        "table": {"site": list("aaabbb"), "y": np.concatenate(list(rows.values()))},
        "client": "site",
        "target": "y",
        "features": [],
    }
    training = {"rounds": 3, "local_steps": 5, "step": 0.1, "batch": 2}
    game = mfgfl.Game(
        data=data, training=training, dynamics={"aggregation": "rounds"}, control={"min": 1.5, "max": 1.5}
    )
    fedavg = mfgfl.compare(mfgfl.solve(game), particles=100, replicas=50_000).fedavg
    centers, noise = np.array([[y.mean(), (0.05 * y.var()) ** 0.5] for y in rows.values()]).T
    means, variances = sgd_rounds(
        [0.5, 0.5], lambda _: centers, [1, 1], np.full((3, 2), 1.5), 5, 0.1, gradient_noise=noise
    )
    np.testing.assert_allclose(fedavg.mean[..., 0], means[4::5], atol=1e-3)
    np.testing.assert_allclose(fedavg.std[..., 0], np.sqrt(variances[4::5]), rtol=0.01)


def test_under_equation_35_fedavg_runs_at_the_sum_of_the_rates():
    game = mfgfl.Game(
        client=[quadratic("a", 1.0), quadratic("b", 3.0)],
        dynamics={"noise": 0.3, "coupling": 0.5},
        control={"min": 1, "max": 1},
    )
    comparison = mfgfl.compare(mfgfl.solve(game), particles=2000, replicas=2000)
    assert comparison.fedavg.final_server[0] == pytest.approx(2 * (1 - (1 - 0.015) ** 100), abs=1e-9)
    assert (comparison.fedavg.agrees, comparison.cause) == (False, "model")


def test_clouds_of_no_width_give_finite_figures():
    comparison = mfgfl.compare(mfgfl.solve(small_federation(training__batch="all")), particles=10, replicas=10)
    for check in (comparison.particles, comparison.fedavg):
        assert check.distance < 0.01
        assert np.isfinite(check.sampling_floor)


def with_proportional_noise(**settings):
    """Each site has one value of x, so the gradient's two entries are proportional."""
    table = {
        "site": np.repeat(["a", "b"], 40),
        "x": np.repeat([1.0, -1.0], 40),
        "y": np.random.default_rng(0).normal(size=80),
    }
    return mfgfl.Game(
        data={"table": table, "client": "site", "target": "y"},
        training={"rounds": 2, "local_steps": 60, "step": 0.05},
        dynamics={"aggregation": "rounds"},
        control={"min": 1, "max": 1},
    ).updated(settings)


def test_the_density_has_the_tilt_of_real_fedavg(tmp_path):
    comparison = mfgfl.compare(mfgfl.solve(with_proportional_noise()), particles=5000, replicas=5000)
    assert (comparison.cause, comparison.warnings) == ("", ())
    for key in ("particles", "fedavg"):
        assert max(comparison.summary()[key][name] for name in ("distance", "joint_distance")) < 0.06
    np.testing.assert_allclose(comparison.equilibrium.final_std, comparison.fedavg.std[-1], rtol=0.03)
    comparison.save(tmp_path / "tilted.h5")
    assert mfgfl.load(tmp_path / "tilted.h5") == comparison


def test_a_wrong_tilt_alone_is_a_disagreement():
    result = mfgfl.solve(with_proportional_noise())
    mirrored = dataclasses.replace(result, joint_axes=result.joint_axes * [[1], [-1]])
    comparison = mfgfl.compare(mirrored, particles=5000, replicas=0)
    assert comparison.particles.distance < 0.06
    assert comparison.particles.joint_distance > 1
    assert (comparison.particles.agrees, comparison.cause) == (False, "grid")


def test_the_particles_pay_the_solved_costs():
    expected = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))["smooth"]["cost"]
    particles = mfgfl.compare(solved("smooth"), particles=50_000, replicas=0).summary()["particles"]
    assert max(particles["cost_error"]) < 1e-3
    np.testing.assert_allclose(particles["cost"], expected, atol=2e-3)


def test_a_wrong_cost_alone_is_a_disagreement():
    result = dataclasses.replace(solved("smooth"), cost=solved("smooth").cost * [1, 1.02])
    comparison = mfgfl.compare(result, particles=50_000, replicas=0)
    assert comparison.particles.density_agrees
    assert (comparison.particles.agrees, comparison.cause) == (False, "grid")
    assert "'b' pays" in comparison.verdict
    assert "matches" not in comparison.verdict


def test_too_few_minibatches_are_blamed_on_the_step_size():
    game = small_federation(data__features=[], training__local_steps=1, training__batch=1, training__step=0.5)
    assert mfgfl.compare(mfgfl.solve(game), particles=5000, replicas=5000).cause == "step size"


def test_a_diverging_fedavg_is_reported_not_raised():
    game = case(
        "peer",
        training__step=0.01,
        training__local_steps=100,
        client__all__loss__curvature=400.0,
        grid={"points": 41, "bounds": [[-3, 3]]},
        control__min=2,
    )
    comparison = mfgfl.compare(mfgfl.solve(game), particles=10, replicas=10)
    assert not comparison.fedavg.agrees
    assert "diverged" in comparison.verdict


@needs_public_data
@pytest.mark.slow
def test_equation_35_on_the_heart_data():
    comparison = mfgfl.compare(solved("heart_continuous"), particles=100_000, replicas=500)
    assert comparison.particles.distance <= 0.06
    assert comparison.warnings == ()


@needs_public_data
@pytest.mark.parametrize(
    ("settings", "to_particles", "to_fedavg"),
    [
        ({}, 0.06, 0.12),
        pytest.param({"control": {}}, 0.08, 0.15, marks=pytest.mark.slow),
        pytest.param({"control": {}, "cost__effort": 0.001}, 0.08, 0.15, marks=pytest.mark.slow),
        pytest.param({"control": {}, "cost__spread": 1}, 0.08, 0.15, marks=pytest.mark.slow),
    ],
)
def test_rounds_on_the_heart_data(settings, to_particles, to_fedavg):
    result = mfgfl.solve(case("heart_rounds", **settings))
    comparison = mfgfl.compare(result, particles=10_000, replicas=10_000)
    assert comparison.particles.distance <= to_particles
    assert comparison.fedavg.distance <= to_fedavg
    for check in (comparison.particles, comparison.fedavg):
        np.testing.assert_allclose(check.final_server, result.final_server, rtol=0, atol=2e-3)


@needs_public_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "keys", "cause"),
    [
        ("radon.csv", {"client": "county", "target": "log.radon", "features": ["basement"]}, ""),
        ("chem97.csv", {"client": "school", "target": "score", "features": ["gcsescore"], "types": 8}, "model"),
    ],
)
def test_many_clients_need_no_grid_settings(file, keys, cause):
    training = {"rounds": 10, "local_steps": 20, "step": 0.02, "batch": 4}
    game = mfgfl.Game(
        data={"file": SHARED / "data" / file, **keys}, training=training, dynamics={"aggregation": "rounds"}
    )
    comparison = mfgfl.compare(mfgfl.solve(game))
    assert comparison.particles.agrees
    assert np.isfinite(comparison.fedavg.distances).all()
    assert comparison.cause == cause


def test_an_effort_that_is_negligible_in_the_losss_units_is_named():
    clients = [quadratic("a", 3000.0, gradient_noise=400), quadratic("b", 5000.0, gradient_noise=400)]
    training = {"rounds": 4, "local_steps": 20, "step": 0.02}
    game = mfgfl.Game(client=clients, training=training, dynamics={"aggregation": "rounds"}, control={"max": 3})
    result = mfgfl.solve(game)
    assert any("negligible" in warning for warning in result.warnings)
    assert "raise cost.effort" in mfgfl.compare(result, particles=100_000, replicas=0, particle_tolerance=0).verdict
    assert not any("negligible" in warning for warning in mfgfl.solve(game.updated({"cost.effort": 1e5})).warnings)
