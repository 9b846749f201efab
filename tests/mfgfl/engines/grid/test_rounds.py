import numpy as np
import pytest
from scipy.optimize import minimize

import mfgfl
from closed_forms import sgd_rounds
from support import quadratic

SHARES, CENTERS, CURVATURES = np.array([0.6, 0.4]), np.array([1.0, -0.5]), np.array([1.0, 2.0])


def in_rounds(**settings):
    game = mfgfl.Game(
        client=[
            quadratic("a", 1.0, 1.0, share=0.6, gradient_noise=0.02),
            quadratic("b", -0.5, 2.0, share=0.4, gradient_noise=0.02),
        ],
        training={"rounds": 4, "local_steps": 25, "step": 0.02},
        dynamics={"aggregation": "rounds", "noise": 0.01},
    )
    return game.updated({key.replace("__", "."): value for key, value in settings.items()})


@pytest.mark.parametrize("proximal", [0.0, 1.5])
def test_a_fixed_rate_has_the_moments_of_sgd_through_a_fault(proximal):
    fault = {"client": "b", "time": 1.2, "loss": {"kind": "quadratic", "center": 2.0, "curvature": 2.0}}
    game = in_rounds(
        control={"min": 0.8, "max": 0.8}, fault=[fault], training__algorithm="fedprox", training__proximal=proximal
    )
    result = mfgfl.solve(game)
    centers_at = lambda step: CENTERS if step < 60 else np.array([1.0, 2.0])  # noqa: E731
    means, variances = sgd_rounds(SHARES, centers_at, CURVATURES, np.full((4, 2), 0.8), 25, 0.02, proximal, 0.01, 0.02)
    np.testing.assert_allclose(result.mean[1:, :, 0], means, atol=1e-9)
    np.testing.assert_allclose(result.std[1:, :, 0], np.sqrt(variances), rtol=1e-4)
    clean_risk = 0.5 * SHARES @ (CURVATURES * (SHARES @ means[-1] - CENTERS) ** 2)
    assert result.final_risk == pytest.approx(clean_risk, abs=1e-9)
    assert result.window_density.min() >= 0
    np.testing.assert_allclose(result.window_density.sum(axis=2) * result.window_spacing[..., 0], 1, atol=1e-12)
    np.testing.assert_allclose(result.density.sum(axis=2) * (result.w1[1] - result.w1[0]), 1, atol=1e-12)


def test_a_fault_acts_under_continuous_aggregation_too():
    fault = {"client": "a", "time": 0.5, "loss": {"kind": "quadratic", "center": -1.0}}
    game = mfgfl.Game(
        client=[quadratic("a", 1.0)],
        fault=[fault],
        dynamics={"coupling": 0, "noise": 0.3},
        control={"min": 1, "max": 1},
    )
    halfway = 1 - np.exp(-0.5)
    assert mfgfl.solve(game).final_mean[0, 0] == pytest.approx(-1 + (halfway + 1) * np.exp(-0.5), abs=5e-4)


def noiseless_cost(rates, proximal, spread, anchors=None, servers=None):
    """Each type's J under rates (round, step, type), in a given mean field or else its own."""
    models, cost, own_anchors, own_servers = np.zeros(2), np.zeros(2), [], []

    def risk(models):
        return 0.5 * (SHARES * CURVATURES) @ (models - CENTERS[:, None]) ** 2

    for index, by_step in enumerate(rates):
        own_anchors.append(SHARES @ models)
        anchor = own_anchors[-1] if anchors is None else anchors[index]
        models = np.full(2, anchor)
        for rate in by_step:
            own_servers.append(SHARES @ models)
            server = own_servers[-1] if servers is None else servers[len(own_servers) - 1]
            cost += 0.02 * (risk(models) + 0.15 * (rate - 1) ** 2 + 0.5 * spread * (models - server) ** 2)
            models = models - 0.02 * rate * (CURVATURES * (models - CENTERS) + proximal * (models - anchor))
    return cost + risk(models), own_anchors, own_servers


def noiseless_game(objective, proximal, spread):
    return in_rounds(
        client__a__gradient_noise=0, client__b__gradient_noise=0, dynamics__noise=0, training__rounds=3,
        training__local_steps=10, training__algorithm="fedprox", training__proximal=proximal, cost__effort=0.3,
        cost__spread=spread, solver__objective=objective, grid={"points": 1201, "bounds": [[-0.6, 0.9]]},
    )  # fmt: skip


@pytest.mark.parametrize(("proximal", "spread"), [pytest.param(0.0, 0.0, marks=pytest.mark.slow), (3.0, 1.0)])
def test_without_noise_the_planner_matches_direct_optimisation(proximal, spread):
    result = mfgfl.solve(noiseless_game("social", proximal, spread))
    best = minimize(lambda x: SHARES @ noiseless_cost(x.reshape(3, 10, 2), proximal, spread)[0], np.ones(60), tol=1e-7)
    assert SHARES @ result.cost == pytest.approx(best.fun, abs=2e-5)
    assert result.nash_cost > SHARES @ result.cost + 2e-4


def test_without_noise_no_client_gains_by_direct_optimisation():
    result = mfgfl.solve(noiseless_game("nash", 3.0, 1.0))
    rates = result.mean_rate[:-1, :, 0].reshape(3, 10, 2)
    cost, *field = noiseless_cost(rates, 3.0, 1.0)
    np.testing.assert_allclose(result.cost, cost, atol=1e-7)
    best = minimize(lambda x: noiseless_cost(x.reshape(3, 10, 2), 3.0, 1.0, *field)[0].sum(), np.ones(60), tol=1e-7)
    assert cost.sum() - best.fun < 5e-5
    assert noiseless_cost(np.ones((3, 10, 2)), 3.0, 1.0, *field)[0].sum() - best.fun > 5e-3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cost__running": 0}, "cost.running"),
        ({"dynamics__coupling": 1}, "dynamics.coupling"),
        ({"horizon": 3}, "horizon"),
        ({"training__algorithm": "qfedavg"}, "reweights"),
        ({"training__algorithm": "perfedavg"}, "adaptation"),
        ({"training__epochs": 2}, "training.epochs"),
    ],
)
def test_what_the_game_does_not_describe_is_refused(settings, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.solve(in_rounds(**settings))


def test_free_effort_without_noise_is_warned_of():
    assert any(
        "cost.effort is 0" in warning for warning in mfgfl.solve(in_rounds(cost__effort=0, dynamics__noise=0)).warnings
    )


def test_clustering_finds_the_groups_and_keeps_the_pooled_risk():
    generator = np.random.default_rng(0)
    site = np.repeat(np.arange(30), 4)
    targets = np.array([-2.0, 0.0, 3.0])[site % 3] + generator.normal(0, 0.1, site.size)
    data = {"table": {"site": site, "y": targets}, "client": "site", "target": "y", "features": [], "types": 3}
    result = mfgfl.solve(mfgfl.Game(data=data, training={"rounds": 2}, dynamics={"aggregation": "rounds"}))
    groups = result.client_type.reshape(10, 3)
    assert sorted(groups[0]) == [0, 1, 2]
    assert np.all(groups == groups[0])
    means = targets.reshape(10, 3, 4).mean(axis=2)
    assert result.clustering_error == pytest.approx(means.var(axis=0).mean() / means.var())
    assert result.final_risk == pytest.approx(0.5 * np.mean((result.final_server - targets) ** 2))


def test_a_faulty_client_is_never_clustered():
    game = mfgfl.Game(
        data={"generator": {"kind": "clinics", "clients": 9}, "features": [], "types": 3},
        fault=[{"client": "clinic5", "time": 0.05, "labels": "flipped"}],
        training={"rounds": 2},
        dynamics={"aggregation": "rounds"},
    )
    assert "clinic5" in mfgfl.solve(game).types
    with pytest.raises(mfgfl.InputError, match=r"data\.types"):
        mfgfl.solve(game.updated({"data.types": 1}))


def test_the_box_holds_steps_that_overshoot():
    training, model = {"algorithm": "fedsgd", "rounds": 3, "step": 0.24}, 1.6
    game = in_rounds(
        client=[{"loss": mfgfl.DoubleWell()}],
        start__mean=model,
        training=training,
        control={"min": 1, "max": 1},
        dynamics__noise=0,
    )
    for _ in range(3):
        model -= 0.24 * 4 * model * (model**2 - 1)
    assert mfgfl.solve(game).final_server[0] == pytest.approx(model, abs=1e-4)
    assert any("edge" in warning for warning in mfgfl.solve(game.updated({"grid.bounds": [[0.5, 2]]})).warnings)


def test_long_steps_are_warned_of_and_scored_as_sgd_takes_them():
    game = in_rounds(
        client=[quadratic("a", 1.0, 2.0)], training={"algorithm": "fedsgd", "rounds": 2, "step": 0.4}, dynamics__noise=0
    )
    result = mfgfl.solve(game)
    assert any("too long or too few" in warning for warning in result.warnings)
    np.testing.assert_allclose(mfgfl.evaluate(game, result).cost, result.cost)
    # At Λ = 1 the distance to the optimum is 1, then 0.2, then 0.04.
    assert mfgfl.evaluate(game, 1.0).cost[0] == pytest.approx(0.4 * (1 + 0.2**2) + 0.04**2, abs=1e-6)
