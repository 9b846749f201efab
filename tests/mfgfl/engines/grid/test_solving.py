import dataclasses

import numpy as np
import pytest

import mfgfl
from mfgfl.engines.grid.sizing.pilot import run_pilots
from mfgfl_solvers.pde.passes import Passes
from support import case, on_the_full_grid, quadratic, solved


def masses_of(result):
    volume = np.prod([(axis[-1] - axis[0]) / (axis.size - 1) for axis in result.axes])
    return result.density.reshape(*result.density.shape[:2], -1) * volume


def into_a_wall(weights, noise):
    return mfgfl.Game(
        horizon=3.0,
        client=[{"loss": {"kind": "linear", "slope": [-1.0, 0.7][:weights]}}],
        start={"std": 0.2},
        dynamics={"noise": noise},
        grid={"bounds": [[-1, 1]], "points": 41},
    )


@pytest.mark.parametrize("name", ["smooth", "bang_bang", "sgd_noise", "strong_coupling", "two_weights"])
def test_mass_is_kept_and_never_negative(name):
    masses = masses_of(solved(name))
    assert masses.min() >= 0
    np.testing.assert_allclose(masses.sum(axis=2), 1, rtol=0, atol=1e-12)


@pytest.mark.parametrize("noise", [0.0, 0.6])
@pytest.mark.parametrize(("weights", "is_coupled"), [(1, False), (2, False), (2, True)])
def test_a_wall_keeps_the_mass_and_is_reported(weights, is_coupled, noise):
    game = into_a_wall(weights, noise)
    result = mfgfl.solve(on_the_full_grid(game) if is_coupled else game)
    masses = masses_of(result)
    assert masses.min() >= 0
    np.testing.assert_allclose(masses.sum(axis=2), 1, rtol=0, atol=1e-12)
    assert masses[-1, 0].reshape(41, -1)[-5:].sum() > 0.8
    assert any("edge at w1 = 1," in warning for warning in result.warnings)


def test_a_coarse_grid_is_reported_and_its_spread_repaired():
    game = case("smooth", dynamics__noise=0.02, start__std=0.02, control__min=1, control__max=1, grid__points=101)
    result = mfgfl.solve(game)
    assert any("numerical diffusion" in warning for warning in result.warnings)
    decay = np.exp(-2 * np.array([1.0, 2.0]))
    np.testing.assert_allclose(result.final_std[:, 0], 0.02 * np.sqrt(decay + (1 - decay) / [2, 4]), rtol=5e-3)


def test_exploitability_vanishes_at_the_equilibrium_only():
    game, result = case("smooth"), solved("smooth")
    assert -1e-11 < result.exploitability < 1e-6
    again = mfgfl.evaluate(game, result)
    assert -1e-11 < again.exploitability < 1e-6
    np.testing.assert_allclose(again.cost, result.cost, rtol=1e-12)
    assert mfgfl.evaluate(game, result.policy).exploitability < 1e-4
    assert mfgfl.evaluate(game, 0.5 * result.policy).exploitability > 0.03


def test_a_best_response_that_loses_shows_as_a_negative_exploitability(monkeypatch):
    least_values = Passes.least_values
    monkeypatch.setattr(Passes, "least_values", lambda *arguments: least_values(*arguments) + 0.01)
    game = case("smooth", grid__points=201, grid__steps=None)
    result = mfgfl.solve(game)
    assert result.exploitability == pytest.approx(-0.01, abs=1e-5)
    assert mfgfl.evaluate(game, result).exploitability == pytest.approx(-0.01, abs=1e-5)


def test_the_exploitability_of_doing_nothing_is_the_riccati_gap():
    # With dw = Λ dt + σ dW, the effort Λ²/2 and the final cost w²/2, the value is w² / (2 (1 + T)) + σ² ln(1 + T) / 2.
    game = mfgfl.Game(
        client=[{"loss": {"kind": "linear", "slope": -1}}],
        start={"mean": 1.0, "std": 0.3},
        dynamics={"noise": 0.5, "coupling": 0},
        control={"min": -6, "max": 6, "reference": 0},
        cost={"running": 0, "effort": 1, "target": {"kind": "quadratic"}},
    )
    score = mfgfl.evaluate(game, 0.0)
    assert score.cost[0] == pytest.approx((1.09 + 0.25) / 2, abs=1e-4)
    assert score.best_response_cost[0] == pytest.approx(1.09 / 4 + 0.25 * np.log(2) / 2, abs=3e-4)
    assert mfgfl.evaluate(game, lambda t, w: -w / (2 - t)).exploitability < 1e-6


def test_every_way_to_write_a_policy_means_the_same():
    game = case("smooth", grid__points=141)
    ways = [
        np.array([[0.5, 1.5], [1.0, 1.5]]),
        {"a": [0.5, 1.0], "b": 1.5},
        {"a": lambda t, w: 0.5 if t < 0.5 - 1e-9 else 1.0, "b": lambda t, w: np.full(len(w), 1.5)},
    ]
    first, *others = (mfgfl.evaluate(game, way).cost for way in ways)
    np.testing.assert_array_equal(others, [first, first])


@pytest.mark.parametrize(
    ("policy", "message"),
    [(2.5, "outside"), (np.nan, "outside"), ({"a": 1}, "'b'"), (np.ones((4, 3)), "shape"), ("fast", "expected")],
)
def test_a_bad_policy_is_refused(policy, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.evaluate(case("smooth", grid__points=71), policy)


@pytest.mark.parametrize("method", ["picard", "fictitious_play"])
def test_all_methods_find_the_same_equilibrium(method):
    result = mfgfl.solve(case("smooth", solver__method=method, solver__tolerance=1e-4))
    assert result.residuals[-1] <= 1e-4 < result.residuals[-2]
    np.testing.assert_allclose(result.cost, solved("smooth").cost, atol=2e-4)


def test_a_warm_start_saves_sweeps():
    assert mfgfl.solve(case("smooth"), guess=solved("smooth")).iterations == 1
    nearby = case("smooth", grid__points=501)
    assert mfgfl.solve(nearby, guess=solved("smooth")).iterations < mfgfl.solve(nearby).iterations


def test_stopping_short_raises_with_the_last_iterate():
    with pytest.raises(mfgfl.NotConverged, match="max_iterations") as failure:
        mfgfl.solve(case("smooth", solver__max_iterations=1))
    result = failure.value.result
    assert (result.converged, result.iterations) == (False, 1)
    assert result.exploitability > 1e-5


def test_callables_give_the_same_game_as_formulas():
    def own(center, curvature):
        return mfgfl.Loss(
            value=lambda w: 0.5 * curvature * (w[:, 0] - center) ** 2,
            gradient=lambda w: curvature * (w - center),
            noise=lambda w: np.full(w.shape, 0.4),
        )

    clients = [
        mfgfl.Client(name="a", share=0.6, loss=own(1.0, 1.0)),
        mfgfl.Client(name="b", share=0.4, loss=own(-0.5, 2.0)),
    ]
    result = mfgfl.solve(case("sgd_noise").updated({"client": clients}))
    np.testing.assert_allclose(result.cost, solved("sgd_noise").cost, rtol=1e-9)
    assert result.warnings == ()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (mfgfl.Loss(value=lambda w: w**2, gradient=lambda w: 2 * w), r"`value` returned shape"),
        (mfgfl.Loss(value=lambda w: np.log(w[:, 0]), gradient=lambda w: 1 / w), r"client.a.loss is not finite at"),
    ],
)
def test_a_faulty_callable_is_named(loss, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.solve(case("smooth").updated({"client.a.loss": loss}))


@pytest.mark.parametrize("engine", ["grid", "schedule"])
def test_a_gradient_that_is_not_the_derivative_is_reported(engine):
    loss = mfgfl.Loss(value=lambda w: w[:, 0] ** 2, gradient=lambda w: w)
    game = mfgfl.Game(
        client=[{"loss": loss}], start={"mean": 1}, control={"min": 1, "max": 1}, solver={"engine": engine}
    )
    assert "not the derivative" in mfgfl.solve(game).warnings[0]


@pytest.mark.parametrize("grid", [{}, {"points": 801}])
def test_an_automatic_box_grows_if_the_clients_get_further_than_its_pilots(grid, monkeypatch):
    def pilots_that_fall_short(*arguments):
        small = np.array([[-2.5, -0.5]])
        return dataclasses.replace(run_pilots(*arguments), box=small, tight_box=small)

    monkeypatch.setattr("mfgfl.engines.grid.sizing.first_mesh.run_pilots", pilots_that_fall_short)
    result = mfgfl.solve(case("smooth", grid=grid))
    assert result.warnings == ()
    np.testing.assert_allclose(result.cost, solved("smooth").cost, atol=5e-3)


def test_an_automatic_box_holds_the_basin_at_the_foot_of_a_ridge():
    # Beside the ridge the drift is slow, and the target has a shallow basin that tempts the client to stay.
    def target(w):
        return -0.3 * np.exp(-(w[:, 0] ** 2) / 0.08) - 3 * np.exp(-((w[:, 0] - 1) ** 2) / 0.05)

    cost = {"target": mfgfl.Loss(value=target)}
    game = mfgfl.Game(
        horizon=3.0, client=[{"loss": mfgfl.DoubleWell()}], start={"mean": 0.005}, cost=cost, dynamics={"coupling": 0}
    )
    result = mfgfl.solve(game)
    assert result.final_server[0] == pytest.approx(1, abs=1e-3)
    assert not any("edge" in warning for warning in result.warnings)


def test_an_automatic_box_holds_the_basin_that_a_negative_rate_can_reach():
    game = mfgfl.Game(
        horizon=3.0,
        client=[{"loss": mfgfl.DoubleWell(height=0.5, tilt=-0.5)}],
        start={"mean": -0.85},
        dynamics={"coupling": 0, "noise": 0.05},
        control={"min": -5, "max": 5, "reference": 0},
        cost={"effort": 0.01},
        grid={"points": 301},
    )
    assert mfgfl.solve(game).final_server[0] > 0.9


def test_a_type_keeps_to_its_own_box():
    policy = mfgfl.solve(case("smooth", client__b__min=0.3, client__b__max=0.5, grid__points=201)).policy
    assert [(own.min(), own.max()) for own in policy.swapaxes(0, 1)] == [(0, 2), (0.3, 0.5)]


def test_too_few_steps_are_refused_with_a_number_that_works():
    with pytest.raises(mfgfl.InputError, match=r"grid.steps: 50 .* Use (\d+) or more") as refusal:
        mfgfl.solve(case("smooth", grid__steps=50))
    steps = int(str(refusal.value).split("Use ")[1].split()[0])
    assert mfgfl.solve(case("smooth", grid__steps=steps)).steps == steps


def test_a_linear_table_is_the_quadratic_game_of_its_moments():
    targets = {"a": np.array([0.0, 1.0, 2.0, 5.0]), "b": np.array([-1.0, 0.0])}
    table = {"site": list("aaaabb"), "y": np.concatenate(list(targets.values()))}
    shared = {"dynamics": {"noise": 0.2}, "start": {"std": 0.3}, "grid": {"bounds": [[-2, 4]], "points": 301}}
    data = {"table": table, "client": "site", "target": "y", "features": []}
    from_table = mfgfl.solve(mfgfl.Game(data=data, training={"step": 0.1, "batch": 2}, **shared))
    clients = [
        quadratic(name, y.mean(), share=y.size, gradient_noise=(0.05 * y.var()) ** 0.5) for name, y in targets.items()
    ]
    by_formula = mfgfl.solve(mfgfl.Game(client=clients, **shared))
    np.testing.assert_allclose(from_table.density, by_formula.density, atol=1e-7)
    irreducible = sum(y.size * y.var() for y in targets.values()) / 12
    np.testing.assert_allclose(from_table.cost, by_formula.cost + 2 * irreducible, atol=1e-7)


@pytest.mark.parametrize(
    ("sampling", "averaging", "weights"),
    [
        ("uniform", "size", [3, 1]),
        ("uniform", "uniform", [1, 1]),
        ("size", "uniform", [3, 1]),
        ("size", "size", [9, 1]),
    ],
)
def test_the_server_weighs_clients_as_training_does(sampling, averaging, weights):
    clients = [quadratic("a", 1.0, share=3), quadratic("b", -1.0)]
    result = mfgfl.solve(
        mfgfl.Game(client=clients, dynamics={"noise": 0.3}, training={"sampling": sampling, "averaging": averaging})
    )
    assert result.final_server[0] == pytest.approx(np.average(result.final_mean[:, 0], weights=weights), abs=1e-12)
    np.testing.assert_allclose(result.share, [0.75, 0.25])


def test_a_box_stops_shrinking_around_clients_who_could_be_noisy_but_stay():
    game = mfgfl.Game(
        client=[quadratic("a", 0.0, 0.0, gradient_noise=0.1)],
        control={"reference": 0},
        cost={"spread": 1.0},
        grid={"points": 41},
    )
    assert mfgfl.solve(game).final_std.item() == pytest.approx(0, abs=1e-6)
