"""Plans of the real run: the clients' rates with the server's step and momentum."""

import inspect
import json
from dataclasses import replace

import numpy as np
import pytest

import mfgfl
from mfgfl.data.loading import load_federation
from mfgfl.engines.joint.engine import planned_run
from mfgfl.engines.joint.searching import tuned_start
from mfgfl.problem.game_scope import client_types
from mfgfl.progress import Progress, showing_progress
from mfgfl.warnings import Code
from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.planning.variables import Freedom, Range, Variables
from support import case


def example(**settings):
    return mfgfl.load_game("joint_plan", {key.replace("__", "."): value for key, value in settings.items()})


@pytest.fixture(scope="module")
def plan():
    return mfgfl.solve(example())


@pytest.fixture(scope="module")
def shared():
    return mfgfl.solve(example(control__shared=True))


def test_a_plan_delivers_what_it_promises_and_loses_to_no_baseline(plan):
    found = mfgfl.baselines(plan, seeds=200)
    assert {"fedprox", "fedavgm", "fedadam", "scaffold"} <= found.excess_risk.keys()
    assert found.outcome != "loses"
    assert found.summary()["contenders"]["fedavgm"]["outcome"] == "wins"
    promised = plan.objective_value - plan.least_value
    assert found.excess_risk["schedule"] == pytest.approx(promised, rel=0.25)
    assert mfgfl.forecast(plan.game, plan).risk[-1] - found.least_risk == pytest.approx(promised, rel=0.15)


def test_the_noise_floor_is_that_of_least_squares_on_the_drawn_rows(plan):
    rows = load_federation(plan.game.data).train
    features, drawn = rows.features, 10 * 6 * 10 * 4
    gradients = features * (features @ np.linalg.lstsq(features, rows.targets)[0] - rows.targets)[:, None]
    floor = np.trace(np.linalg.solve(features.T @ features, gradients.T @ gradients)) / (2 * drawn)
    assert mfgfl.baselines(plan, seeds=2).summary()["noise_floor"] == pytest.approx(floor, rel=1e-6)


def test_training_applies_the_servers_numbers():
    """One full step on ½ (w − 1)² moves a client by ηΛ (1 − w)."""
    game = mfgfl.Game(
        client=[{"loss": {"kind": "quadratic", "center": 1.0}}],
        training={"rounds": 2, "local_steps": 1, "step": 0.1},
        dynamics={"aggregation": "rounds"},
        control={"server": True},
        solver={"objective": "server"},
    )
    numbers = {"server_step": np.array([2.0, 3.0]), "server_momentum": np.array([0.9, 0.5])}
    plan = replace(mfgfl.solve(game), schedule=np.ones((2, 1, 1)), **numbers)
    assert mfgfl.train(game, plan).server[:, 0] == pytest.approx([0, 0.2, 0.2 + 3 * (0.5 * 0.1 + 0.1 * 0.8)])


def test_a_plan_is_saved_shown_drawn_and_exported(plan, cli, tmp_path):
    plan.save("plan.h5")
    assert mfgfl.load("plan.h5") == plan
    assert "momentum" in cli("show", "plan.h5").out
    assert "The server's plan" in [axes.get_title("left") for axes in plan.plot().axes]
    assert cli("export", "plan.h5", "-o", "rates.json").status == 0
    exported = json.loads((tmp_path / "rates.json").read_text())
    assert exported["server_step"] == plan.server_step.tolist()
    assert exported["server_momentum"] == plan.server_momentum.tolist()


def test_a_shared_plan_runs_on_clients_that_it_never_saw(plan, shared):
    assert not np.ptp(shared.schedule, axis=(1, 2)).any()
    fleet = example(data__generator__clients=60, training__fraction=0.1)
    same = replace(shared, server_step=np.ones(10), server_momentum=np.zeros(10))
    np.testing.assert_allclose(mfgfl.train(fleet, same).server, mfgfl.train(fleet, same.schedule[:, 0, 0]).server)
    assert mfgfl.baselines(shared, fleet, seeds=2).tuned_on_pilot
    with pytest.raises(mfgfl.InputError, match="client"):
        mfgfl.train(fleet, plan)
    with pytest.raises(mfgfl.InputError, match=r"weights|features"):
        mfgfl.train(example(data__generator__features=2), shared)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"solver__objective": "social"}, 'solver.objective = "server"'),
        ({"dynamics__aggregation": "continuous"}, 'dynamics.aggregation = "rounds"'),
        ({"training__algorithm": "centralized"}, "does not describe centralized"),
        ({"training__algorithm": "scaffold", "control__server": False, "solver__objective": "social"}, "To plan its"),
    ],
)
def test_what_cannot_be_planned_is_refused(settings, remedy):
    with pytest.raises(mfgfl.InputError, match=remedy):
        mfgfl.solve(example(**settings))


def test_a_plan_claims_no_gain_over_the_one_baseline_that_it_started_from(plan):
    report = plan.report()
    assert f"{plan.objective_value - plan.least_value:.3g} ±" in report
    assert "FedAvgM" not in report
    assert "SCAFFOLD may do better" in report


def test_a_shared_plan_is_the_same_if_its_clients_are_one_type(shared, monkeypatch):
    monkeypatch.setattr("mfgfl.problem.client_types.MOST_COPIES_OF_SHARED_RATES", 0)
    found = mfgfl.solve(shared.game)
    assert len(found.types) == 1 < len(shared.types)
    np.testing.assert_allclose(found.schedule[:, 0], shared.schedule[:, 0], atol=1e-3)
    assert found.objective_value == pytest.approx(shared.objective_value, abs=0.1 * shared.objective_error)
    assert mfgfl.train(found.game, found).final_risk == pytest.approx(
        mfgfl.train(shared.game, shared).final_risk, rel=1e-4
    )


@pytest.mark.slow
def test_a_thousand_shared_rounds_of_a_fleet_fit_in_a_gigabyte(monkeypatch):
    """With a copy of the rates for each of the 100,000 clients they would need 66 GB."""
    monkeypatch.setenv("MFGFL_MAX_GB", "1")
    run, freedom = planned_run(client_types(case("fleet", training__rounds=1000)))
    with showing_progress("") as progress:
        start = tuned_start(run, freedom, progress)
    assert sum(part.size for part in (start.rates, *start.constants.values())) == 3000


@pytest.mark.parametrize(
    ("limit", "settings", "remedy"),
    [
        (
            "GB",
            {"control__shape": "diagonal"},
            'rounds. Or set control.shape = "scalar". Or set control.shared = true.',
        ),
        ("GB", {"control__shape": "scalar"}, "Lower training.rounds. Or set control.shared = true."),
        ("GB", {"control__shape": "diagonal", "control__shared": True}, "Lower training.rounds."),
        ("HOURS", {}, "Lower training.rounds, training.local_steps or training.fraction."),
        ("HOURS", {"training__local_steps": 1, "training__fraction": 0.01}, "Lower training.rounds."),
    ],
)
def test_a_refusal_never_advises_what_the_game_has_already(monkeypatch, limit, settings, remedy):
    run, freedom = planned_run(client_types(example(**settings)))
    monkeypatch.setenv(f"MFGFL_MAX_{limit}", "1e-9")
    with pytest.raises(mfgfl.InputError) as refusal, showing_progress("") as progress:
        tuned_start(run, freedom, progress)
    assert str(refusal.value).endswith(remedy)


def test_a_plan_on_scaffold_beats_it_and_brings_it_along(tmp_path):
    unlike = {"data__generator__heterogeneity": 2.0, "training__rounds": 6, "training__local_steps": 3}
    mfgfl.solve(example(training__algorithm="scaffold", **unlike)).save(tmp_path / "plan.h5")
    plan = mfgfl.load(tmp_path / "plan.h5")
    found = mfgfl.baselines(plan, seeds=200)
    assert found.summary()["contenders"]["scaffold"]["outcome"] == "wins"
    assert found.excess_risk["schedule"] == pytest.approx(plan.objective_value - plan.least_value, rel=0.25)
    run = mfgfl.train(example(**unlike), plan)
    assert run.algorithm == "scaffold"
    np.testing.assert_array_equal(run.server, mfgfl.train(plan.game, plan).server)


def test_an_algorithm_that_is_no_game_is_planned_without_a_key_of_control():
    short = {"training__rounds": 2, "training__local_steps": 1, "control__server": False}
    plan = mfgfl.solve(example(training__algorithm="fedadam", training__server_step=0.1, **short))
    assert (plan.algorithm, plan.method, plan.server_step.tolist()) == ("fedadam", "runs", [0.1, 0.1])
    assert mfgfl.forecast(example(**short), plan).final_risk == pytest.approx(plan.objective_value, rel=0.02)


def test_a_long_plan_is_a_line_through_a_few_knots():
    start = Plan(np.ones((200, 1, 1)), {"server_step": np.ones(200)})
    freedom = Freedom(np.zeros((1, 1)), np.full((1, 1), 4.0), np.ones(1), {"server_step": Range(1, 1, 0.1, 10)}, 12)
    variables = Variables(start, freedom)
    plan = variables.plan_at(np.random.default_rng(0).uniform(-0.5, 0.5, 24))
    for curve in (plan.rates.ravel(), np.log(plan.constants["server_step"])):
        assert np.count_nonzero(np.abs(np.diff(curve, 2)) > 1e-12) == 10


@pytest.mark.parametrize("stopped_in", ["tuned_start", "_descend"])
def test_an_interrupted_search_keeps_its_best_so_far_and_replaces_no_file(stopped_in, cli, monkeypatch, tmp_path):
    def advance_to(self, fraction, label=None):
        if fraction > 0.2 and any(frame.function == stopped_in for frame in inspect.stack(0)):
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "advance_to", advance_to)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    arguments = ("solve", "joint_plan", "--set", "training.rounds=3", "-o", "plan.h5")
    assert cli(*arguments).status == 130
    plan, saved = mfgfl.load("plan.h5"), (tmp_path / "plan.h5").read_bytes()
    assert not plan.converged
    assert Code.INTERRUPTED in plan.warning_codes
    assert plan.objective_value < mfgfl.forecast(plan.game).final_risk
    assert "The result is kept in" in cli(*arguments).err
    assert (tmp_path / "plan.h5").read_bytes() == saved
