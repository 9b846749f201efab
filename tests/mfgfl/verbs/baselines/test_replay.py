import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

import mfgfl
from mfgfl.warnings import Code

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


def test_a_results_warnings_follow_its_rates_wherever_they_go(plan, tmp_path):
    mfgfl.solve(plan.game.updated({"training.fraction": 0.25})).save(tmp_path / "plan.h5")
    result = mfgfl.load(tmp_path / "plan.h5")
    assert result.warning_codes == (Code.PLANNED_FOR_ALL,)
    mfgfl.export(result, tmp_path / "rates.json")
    assert json.loads((tmp_path / "rates.json").read_text())["warnings"] == list(result.warnings)
    for later in (
        mfgfl.train(result.game, result),
        mfgfl.forecast(result.game, result),
        mfgfl.baselines(result, seeds=2),
    ):
        assert later.warnings.count(result.warnings[0]) == 1
        assert Code.PLANNED_FOR_ALL in later.warning_codes


@pytest.mark.parametrize(
    ("version", "clients", "is_warned_of"),
    [
        ("0.1.0", {"partition": {"kind": "iid", "clients": 2}}, True),
        ("0.1.0", {"client": "site"}, False),
        (mfgfl.__version__, {"partition": {"kind": "iid", "clients": 2}}, False),
    ],
)
def test_a_partition_of_the_first_release_had_other_clients(tmp_path, version, clients, is_warned_of):
    table = {"site": list("aabb"), "y": [0.5, 1.5, 2.5, 4.5]}
    data = {"table": table, "target": "y", "features": [], **clients}
    game = mfgfl.Game(data=data, training={"rounds": 2}, dynamics=ROUNDS, solver={"engine": "schedule"})
    mfgfl.solve(game).save(tmp_path / "old.h5")
    with h5py.File(tmp_path / "old.h5", "r+") as file:
        file.attrs["mfgfl_version"] = version
    mfgfl.load(tmp_path / "old.h5").save(tmp_path / "saved again.h5")
    for name in ("old.h5", "saved again.h5"):
        run = mfgfl.train(game, mfgfl.load(tmp_path / name))
        assert run.warning_codes.count(Code.OTHER_PARTITION) == is_warned_of
