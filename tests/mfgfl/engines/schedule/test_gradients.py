"""The adjoints against finite differences, and the two simulators against each other."""

from functools import partial

import numpy as np
import pytest

import mfgfl
from mfgfl.engines.schedule import setup
from mfgfl.engines.schedule.engine import describe_clients
from mfgfl.problem.game_scope import client_types
from mfgfl_solvers.moments import clients
from mfgfl_solvers.planning.objectives import SelfishStage
from support import quadratic

ROUNDS = {
    "training": {"rounds": 3, "local_steps": 4, "step": 0.1, "batch": 3, "algorithm": "fedprox", "proximal": 0.7},
    "dynamics": {"aggregation": "rounds", "noise": 0.2},
}
CONTINUOUS = {
    "training": {"step": 0.05, "batch": 3},
    "dynamics": {"noise": 0.2, "coupling": 0.6, "consensus": 0.4},
    "control": {"intervals": 3},
    "grid": {"steps": 12},
}
WAVY = mfgfl.Loss(
    value=lambda w: np.cosh(w - 0.3).sum(axis=1) + np.sin(w[:, 0] * w[:, 1]),
    gradient=lambda w: np.sinh(w - 0.3) + np.cos(w[:, :1] * w[:, 1:]) * w[:, ::-1],
    noise=lambda w: 0.3 + 0.1 * np.sin(w + w[:, ::-1] ** 2),
)


def clients_of(kind):
    flipped = [{"client": "clinic2", "time": 0.5, "labels": "flipped"}]
    clinics = {
        "generator": {"kind": "clinics", "clients": 3, "rows": 12, "features": 2},
        "l2": 0.1,
        "shares": "uniform",
    }
    synthetic = {"generator": {"kind": "synthetic", "clients": 3, "features": 2, "classes": 3}}
    first = quadratic("a", [1.0, -1.0], [1.0, 0.5], share=2, gradient_noise=0.3)
    return {
        "quadratic": {
            "client": [first, quadratic("b", -0.5, 2.0)],
            "fault": [{"client": "b", "time": 0.5, "loss": {"kind": "linear", "slope": 0.5}}],
        },
        "formulas": {"client": [first, {"loss": {"kind": "double_well", "tilt": 0.2}}, {"loss": WAVY}]},
        "linear": {"data": clinics, "fault": flipped},
        "logistic": {"data": {**clinics, "model": "logistic"}, "fault": flipped},
        "clustered": {"data": {**clinics, "model": "logistic", "types": 2}},
        "softmax": {"data": {**synthetic, "model": "softmax"}},
        "mlp": {"data": {**synthetic, "model": "mlp", "hidden": [3]}},
    }[kind]


def schedule_game(kind, aggregation, aim, **settings):
    cost = {"running": 0.8, "terminal": 1.2, "effort": 0.1, "spread": 0.5, "personal": 0.3}
    game = mfgfl.Game(**clients_of(kind), **aggregation, cost=cost, start={"mean": 0.1, "std": 0.2})
    game = setup.schedule_game(client_types(game.updated(settings)), aim)
    generator = np.random.default_rng(0)
    schedule = generator.uniform(0.4, 1.4, game.usual_schedule().shape)
    return game, schedule, generator.normal(size=schedule.shape)


def central_difference(function, schedule, direction):
    return (function(schedule + 1e-5 * direction) - function(schedule - 1e-5 * direction)) / 2e-5


KINDS = ["quadratic", "formulas", "linear", "logistic", "clustered", "softmax", "mlp"]
both_aggregations = pytest.mark.parametrize("aggregation", [ROUNDS, CONTINUOUS], ids=["rounds", "continuous"])


@both_aggregations
@pytest.mark.parametrize("aim", ["social", "server"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_planners_gradient(kind, aim, aggregation, monkeypatch):
    monkeypatch.setattr(setup, "_MOST_PATHS", 6)
    for shape in ("diagonal", "scalar"):
        game, schedule, direction = schedule_game(kind, aggregation, aim, **{"control.shape": shape})
        expected = central_difference(lambda trial, game=game: game.planned_cost(trial, aim, 5), schedule, direction)
        assert np.sum(game.planned_cost_and_gradient(schedule, aim, 5)[1].rates * direction) == pytest.approx(
            expected, rel=1e-6
        )


@both_aggregations
@pytest.mark.parametrize("kind", KINDS)
def test_a_clients_own_gradient(kind, aggregation, monkeypatch):
    monkeypatch.setattr(setup, "_MOST_PATHS", 6)
    game, schedule, direction = schedule_game(kind, aggregation, "nash")
    part, direction = game.stages_of(schedule)[0], game.stages_of(direction)[0]
    field = SelfishStage(game, 0, None, 5).run(0.5 * part).field
    stage = SelfishStage(game, 0, None, 5, field)
    expected = central_difference(stage.costs, part, direction)
    np.testing.assert_allclose(np.sum(stage.costs_and_gradient(part)[1] * direction, axis=(0, 2)), expected, rtol=1e-6)


@pytest.mark.parametrize(("aggregation", "aim"), [(ROUNDS, "social"), (ROUNDS, "server"), (CONTINUOUS, "social")])
@pytest.mark.parametrize("kind", ["quadratic", "linear"])
def test_exact_moments_are_the_mean_of_sampled_paths(kind, aggregation, aim, monkeypatch):
    exact, schedule, _ = schedule_game(kind, aggregation, aim)
    monkeypatch.setattr(setup, "_MOST_EXACT_WEIGHTS", 0)
    sampled, _, _ = schedule_game(kind, aggregation, aim)
    assert (exact.simulator.paths, sampled.simulator.paths) == (0, 512)
    costs = [sampled.planned_cost(schedule, aim, seed) for seed in range(40)]
    assert np.std(costs) / np.sqrt(40) < 1e-3 * np.mean(costs)
    assert exact.planned_cost(schedule, aim, 0) == pytest.approx(np.mean(costs), abs=4 * np.std(costs) / np.sqrt(40))


@pytest.mark.parametrize("aim", ["social", "server"])
def test_clients_in_blocks_give_what_they_give_all_together(aim, monkeypatch):
    settings, outcomes = {"data.generator.clients": 70, "cost.spread": 0}, []
    for block_bytes in (1, 1e12):
        monkeypatch.setattr(clients, "_BLOCK_BYTES", block_bytes)
        monkeypatch.setattr(clients, "_BLOCK_SECONDS", block_bytes)
        game, schedule, direction = schedule_game("linear", ROUNDS, aim, **settings)
        cost, (gradient, _) = game.planned_cost_and_gradient(schedule, aim, 0)
        slope = central_difference(partial(game.planned_cost, aim=aim, seed=0), schedule, direction)
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6)
        outcomes.append({"cost": cost, "gradient": gradient, **describe_clients(game, schedule, np.arange(13), 0)})
    for name in outcomes[0].keys() - {"sampling_error"}:
        np.testing.assert_allclose(outcomes[0][name], outcomes[1][name], rtol=1e-10, atol=1e-14)
