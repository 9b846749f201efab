from dataclasses import replace

import numpy as np
import pytest

import mfgfl

ROUNDS = {"aggregation": "rounds"}


def test_clients_are_matched_by_name_and_fixed_rates_do_not_overrule(bowl):
    given = np.array([[2.0, 0.0], [1.0, 0.5], [0.2, 1.5]])
    result = replace(mfgfl.solve(bowl("ab", dynamics=ROUNDS)), schedule=given[..., None])
    game = bowl("ba", control={"min": 1, "max": 1}).updated({"client.a.share": 3.0})
    gaps = np.cumprod((1 - 0.1 * given) ** 2 @ [0.75, 0.25])
    assert 1 - mfgfl.train(game, result).server[1:, 0] == pytest.approx(gaps)


def test_a_continuous_schedule_is_averaged_over_rounds_and_gains_the_coupling(bowl):
    game = bowl(dynamics={"coupling": 0.5}, control={"intervals": 2})
    run = mfgfl.train(game, replace(mfgfl.solve(game), schedule=np.array([2.0, 1.0])[:, None, None]))
    assert 1 - run.server[1:, 0] == pytest.approx(np.cumprod((1 - 0.1 * np.array([2.5, 2.0, 1.5])) ** 2))
    assert "Λ + β" in run.warnings[-1]


def test_clustered_clients_follow_their_type(plan):
    result = mfgfl.solve(plan.game.updated({"data.types": 3}))
    by_name = {name: result.schedule[:, kind] for name, kind in zip(result.clients, result.client_type, strict=True)}
    assert mfgfl.train(plan.game, result).server == pytest.approx(mfgfl.train(plan.game, by_name).server)


def test_a_grid_policy_is_read_at_each_local_step(bowl):
    settings = {"solver.engine": "grid", "grid.saved_times": 7, "grid.steps": 600, "grid.points": 41}
    settings |= {"grid.bounds": [[-2, 3]]}
    result = mfgfl.solve(bowl(dynamics={"noise": 0.3, "coupling": 0.5}, cost={"effort": 1.0}).updated(settings))
    weight = 0.0
    for policy in result.policy[:6, 0, 0]:
        weight -= 0.1 * (np.interp(weight, result.w1, policy) + 0.5) * (weight - 1)
    assert mfgfl.train(bowl(control={"min": 0, "max": 0}), result).final_server == pytest.approx([weight], abs=1e-5)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.rounds=5", "4 rounds, and the game 5"),
        ("data.generator.clients=13", "only the game has 'clinic13'"),
        ("data.generator.features=2", "only the result has 'x3'"),
    ],
)
def test_a_misfit_is_named(cli, plan, setting, message):
    plan.save("plan.h5")
    outcome = cli("train", "server_plan", "--schedule", "plan.h5", "--set", setting)
    assert outcome.status == 2
    assert message in outcome.err


def test_the_schedule_is_not_overwritten(cli, plan):
    plan.save("plan.h5")
    assert cli("train", "server_plan", "--schedule", "plan.h5", "-o", "plan.h5").status == 2
    assert mfgfl.load("plan.h5") == plan
