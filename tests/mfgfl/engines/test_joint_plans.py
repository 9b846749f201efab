"""Plans of the real run: the clients' rates with the server's step and momentum."""

import json
from dataclasses import replace

import numpy as np
import pytest

import mfgfl
from mfgfl.data.loading import load_federation
from mfgfl.engines.joint.planned_run import PlannedRun
from mfgfl.engines.joint.searching import tuned_start
from mfgfl.problem.game_scope import client_types
from mfgfl.progress import showing_progress
from mfgfl.training.closure import TrainingClosure
from mfgfl_solvers.planning.joint.gradients import by_closure, by_runs
from mfgfl_solvers.planning.joint.plan import Plan
from support import case


def example(**settings):
    return mfgfl.load_game("joint_plan", {key.replace("__", "."): value for key, value in settings.items()})


@pytest.fixture(scope="module")
def plan():
    return mfgfl.solve(example())


@pytest.fixture(scope="module")
def shared():
    return mfgfl.solve(example(control__shared=True))


@pytest.mark.parametrize("method", ["moments", "runs"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"data__model": "logistic", "control__shape": "diagonal", "cost__running": 0.5, "cost__effort": 0.01},
        {"training__algorithm": "fedprox", "training__proximal": 0.7, "dynamics__noise": 0.1},
    ],
    ids=["linear", "logistic", "proximal"],
)
def test_the_gradient_is_the_slope_of_the_cost(settings, method):
    run = PlannedRun(client_types(example(training__rounds=3, **settings)))
    trainer, generator, seeds = run.trainer, np.random.default_rng(0), run.trainer.seeds(0, 3)
    shapes = (3, *run.freedom.lowest.shape), 3, 3
    plan = Plan(*(generator.uniform(0.3, 0.9, shape) for shape in shapes))
    direction = Plan(*(generator.normal(size=shape) for shape in shapes))
    if method == "moments":
        closure = TrainingClosure(trainer, run.schedule(plan))

        def evaluated(plan):
            return by_closure(plan, run.cost, closure.run, closure.risk, closure.first_law(), run.kinds)

        cost, gradient = lambda plan: evaluated(plan)[0], evaluated(plan)[1]
    else:
        paths, problem = run.paths(plan, seeds).swapaxes(0, 1).copy(), trainer.problem_under(run.schedule(plan))
        gradient = by_runs(plan, run.cost, problem, trainer.losses.risk, trainer.cohorts(seeds, 0, 3), paths, run.kinds)
        cost = lambda plan: run.objectives(plan, seeds).mean()  # noqa: E731
    for part, name in enumerate(Plan._fields):
        above, below = (cost(plan._replace(**{name: plan[part] + size * direction[part]})) for size in (1e-5, -1e-5))
        assert np.vdot(gradient[part], direction[part]) == pytest.approx((above - below) / 2e-5, rel=2e-3)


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
        ({"training__algorithm": "scaffold"}, "does not describe scaffold"),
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
    monkeypatch.setattr("mfgfl.problem.client_types._MOST_COPIES_OF_SHARED_RATES", 0)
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
    run = PlannedRun(client_types(case("fleet", training__rounds=1000)))
    with showing_progress("") as progress:
        start = tuned_start(run, progress)
    assert sum(part.size for part in start) == 3000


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
    run = PlannedRun(client_types(example(**settings)))
    monkeypatch.setenv(f"MFGFL_MAX_{limit}", "1e-9")
    with pytest.raises(mfgfl.InputError) as refusal, showing_progress("") as progress:
        tuned_start(run, progress)
    assert str(refusal.value).endswith(remedy)
