import numpy as np
import pytest

import mfgfl
from closed_forms import linear_quadratic, sgd_rounds
from mfgfl_solvers.planning import objectives
from support import case, quadratic

SCHEDULE = {"solver__engine": "schedule", "grid": {}}


@pytest.mark.parametrize("objective", ["nash", "server"])
def test_one_noisy_quadratic_gets_li_tai_and_es_schedule(objective):
    """The loss m obeys m' = −2 a Λ m + a Λ² s² / 2, which is least at Λ = 2 m / s².

    While that exceeds 1, m = s²/4 + (m₀ − s²/4) exp(−2 a t), which reaches s²/2 at t*. From then on Λ' = −a Λ².
    """
    curvature, noise, start = 1.7, 0.6, 1.0
    game = mfgfl.Game(
        horizon=3.0,
        client=[quadratic("only", 0.0, curvature, gradient_noise=noise)],
        start={"mean": start},
        dynamics={"coupling": 0},
        control={"max": 1.0},
        cost={"running": 0, "effort": 0},
        solver={"engine": "schedule", "objective": objective},
    )
    result = mfgfl.solve(game)
    switch = np.log(4 * (0.5 * curvature * start**2) / noise**2 - 1) / (2 * curvature)
    middles = result.interval + 0.015
    np.testing.assert_allclose(
        result.schedule[:, 0, 0], 1 / (1 + curvature * np.maximum(middles - switch, 0)), atol=4e-3
    )
    assert result.cost[0] == pytest.approx(noise**2 / 2 / (1 + curvature * (3 - switch)), rel=1e-3)


@pytest.mark.parametrize("objective", ["nash", "social"])
def test_the_linear_quadratic_game_follows_riccati(objective):
    result = mfgfl.solve(case("linear_quadratic", solver__objective=objective, **SCHEDULE), estimate_error=True)
    exact = linear_quadratic(objective, feedback=False)
    assert result.cost[0] == pytest.approx(exact.cost, abs=2e-4)
    assert result.cost_error[0] == pytest.approx(result.cost[0] - exact.cost, rel=0.2)
    assert result.final_mean[0, 0] == pytest.approx(exact.final_mean, abs=5e-5)
    assert result.final_std[0, 0] == pytest.approx(exact.final_std, abs=1e-4)
    np.testing.assert_allclose(
        result.schedule[:, 0, 0], [exact.mean_rate(t + 0.005) for t in result.interval], atol=5e-4
    )
    assert result.exploitability < 1e-9 if objective == "nash" else result.price_of_anarchy > 1.01


@pytest.mark.parametrize("objective", ["nash", pytest.param("social", marks=pytest.mark.slow)])
def test_the_engines_meet_as_the_noise_vanishes(objective):
    gaps = []
    for width in (0.3, 0.1, 0.03):
        settings = {"dynamics__noise": width, "start__std": width, "solver__objective": objective}
        grid = mfgfl.solve(case("smooth", grid={}, **settings))
        schedule = mfgfl.solve(case("smooth", control__intervals=40, **SCHEDULE, **settings))
        gaps.append(np.abs(np.append(grid.cost - schedule.cost, grid.final_mean - schedule.final_mean)).max())
        if objective == "social":
            assert all(result.share @ result.cost <= result.nash_cost for result in (grid, schedule))
    assert gaps[2] < gaps[1] / 3 < gaps[0] / 9
    assert gaps[2] < 3e-3


@pytest.mark.slow
def test_the_engines_meet_on_a_double_well():
    game = mfgfl.load_game("double_well", {"dynamics.noise": 0.02, "start": {"mean": 0.3, "std": 0.02}, "horizon": 1.0})
    grid, schedule = (
        mfgfl.solve(game),
        mfgfl.solve(game.updated({"solver.engine": "schedule", "control.intervals": 20})),
    )
    assert schedule.paths > 0
    np.testing.assert_allclose(schedule.final_mean, grid.final_mean, atol=3e-3)
    np.testing.assert_allclose(schedule.cost, grid.cost, atol=3e-3)


def test_feedback_beats_the_best_schedule_in_the_same_mean_field():
    schedule = mfgfl.solve(case("smooth", control__intervals=20, **SCHEDULE))
    on_grid = mfgfl.evaluate(case("smooth", solver__engine="grid"), schedule)
    np.testing.assert_allclose(on_grid.cost, schedule.cost, atol=1e-3)
    assert np.all(on_grid.best_response_cost < schedule.cost - 0.01)


def test_the_server_pays_for_the_noise_of_finitely_many_clients():
    game = mfgfl.Game(
        client=[quadratic("a", 1.0, gradient_noise=0.5, share=3), quadratic("b", -1.0, gradient_noise=0.5)],
        training={"rounds": 3, "local_steps": 5, "step": 0.1},
        dynamics={"aggregation": "rounds"},
        control={"min": 0.9, "max": 0.9},
        cost={"running": 0, "effort": 0},
        solver={"engine": "schedule", "objective": "server"},
    )
    shares, centers = np.array([0.75, 0.25]), np.array([1.0, -1.0])
    means, variances = sgd_rounds(shares, lambda _: centers, [1, 1], np.full((3, 2), 0.9), 5, 0.1, gradient_noise=0.5)
    server_variance = shares**2 @ variances[4] * sum(0.91 ** (10 * later) for later in range(3))
    result = mfgfl.solve(game)
    assert result.objective_value == pytest.approx(
        0.5 * (shares @ (shares @ means[-1] - centers) ** 2 + server_variance)
    )
    np.testing.assert_allclose(result.final_std[:, 0], np.sqrt(variances[-1]))


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_plan_delivers_what_it_promises_in_real_training(model):
    game = mfgfl.load_game("server_plan", {"data.model": model, "data.generator.clients": 4, "training.rounds": 4})
    plan = mfgfl.solve(game)

    def risks(schedule):
        return np.array(
            [mfgfl.train(game.updated({"training.seed": seed}), schedule).final_risk for seed in range(150)]
        )

    planned = risks(plan.schedule)
    assert plan.objective_value == pytest.approx(planned.mean(), abs=4 * planned.std() / np.sqrt(150))
    assert planned.mean() < risks(1.0).mean()


def test_a_faulty_clinic_stops_at_its_fault():
    result = mfgfl.solve(mfgfl.load_game("faulty_clinic"))
    rates = result.schedule[:, result.types.index("clinic1"), 0]
    assert rates[:4].min() > 1
    assert not rates[4:].any()
    assert result.exploitability < 4 * result.exploitability_error


def test_more_than_two_weights_choose_this_engine_and_say_so():
    result = mfgfl.solve(mfgfl.Game(client=[quadratic("a", [1, 2, 3])], control={"intervals": 5}))
    assert (result.engine, result.schedule.shape) == ("schedule", (5, 1, 3))
    assert "schedule engine" in result.warnings[0]
    assert mfgfl.compare(result, particles=2, replicas=0).particles.agrees


@pytest.mark.parametrize(
    "settings",
    [
        {"solver.objective": "nash", "cost.running": 1.0, "cost.spread": 3.0},
        {"training.rounds": 10},
        {"data.model": "logistic"},
    ],
)
def test_one_iteration_is_not_called_converged(settings):
    with pytest.raises(mfgfl.NotConverged):
        mfgfl.solve(mfgfl.load_game("server_plan", {"training.rounds": 3, "solver.max_iterations": 1, **settings}))


def test_rates_that_would_diverge_are_avoided():
    game = mfgfl.load_game("server_plan", {"training.step": 3.0, "training.rounds": 3, "training.local_steps": 40})
    result = mfgfl.solve(game)
    assert result.objective_value < 0.8 * result.risk[0]


def test_evaluate_scores_schedules_among_schedules():
    game = case("linear_quadratic", control__intervals=10, **SCHEDULE)
    result = mfgfl.solve(game)
    own = mfgfl.evaluate(game, result)
    np.testing.assert_allclose(own.cost, result.cost)
    assert own.exploitability < 1e-9
    assert mfgfl.evaluate(game, {"all": [0.0, 2.0]}).exploitability > 0.1
    assert mfgfl.solve(game, guess=result).iterations == 1


@pytest.mark.slow
def test_sampled_moments_agree_with_the_grids_within_their_stated_error():
    game = mfgfl.load_game("clinics", {"control": {"min": 1, "max": 1}, "horizon": 1.0})
    grid, sampled = mfgfl.solve(game), mfgfl.solve(game.updated({"solver.engine": "schedule"}))
    assert 0 < sampled.sampling_error < 5e-3
    np.testing.assert_allclose(sampled.final_mean, grid.final_mean, atol=4 * sampled.sampling_error)
    np.testing.assert_allclose(sampled.final_std, grid.final_std, rtol=0.2)


def test_the_time_step_allows_for_the_penalty_and_one_too_long_is_warned_of():
    data = {"generator": {"kind": "clinics"}, "l2": 4000.0}
    game = mfgfl.Game(
        data=data,
        training={"batch": "all"},
        start={"mean": 1},
        control={"min": 1, "max": 1},
        solver={"engine": "schedule"},
    )
    assert abs(mfgfl.solve(game).final_server[1]) < 1e-2
    assert any("too long" in warning for warning in mfgfl.solve(game.updated({"grid.steps": 3900})).warnings)


def test_a_best_response_that_loses_shows_as_a_negative_exploitability(monkeypatch):
    """One step of 0.5 Λ on ½ (w − 1)² from 0 leaves ½ (1 − Λ/2)², which is 1/8 at the best Λ = 1 and 1/2 at Λ = 0."""
    game = mfgfl.Game(
        client=[quadratic("only", 1.0)],
        training={"rounds": 1, "local_steps": 1, "step": 0.5},
        dynamics={"aggregation": "rounds"},
        control={"max": 1.0},
        cost={"running": 0, "effort": 0},
        solver={"engine": "schedule"},
    )
    assert mfgfl.evaluate(game, 0.0).exploitability == pytest.approx(3 / 8)
    monkeypatch.setattr(objectives, "_best_response", lambda stage, part, evaluations: 0 * part)
    assert mfgfl.solve(game).exploitability == pytest.approx(-3 / 8)
    assert mfgfl.evaluate(game, 1.0).exploitability == pytest.approx(-3 / 8)
