"""What `solve` and `baselines` say and advise must hold on held-out rows."""

from dataclasses import replace

import numpy as np
import pytest

import mfgfl
from mfgfl.warnings import Code
from support import case

ROUNDS = {"aggregation": "rounds"}


@pytest.fixture(scope="module")
def wide_plan():
    """Nearly as many weights as training rows, and a noisy target, so that the best fit has memorised the noise."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(40, 12))
    table = {"site": np.arange(40) % 4, "x": x, "y": x[:, 0] + generator.normal(size=40)}
    game = mfgfl.Game(
        data={"table": table, "client": "site", "target": "y", "test": {"fraction": 0.6}},
        training={"rounds": 10, "local_steps": 2, "step": 0.005, "batch": 4},
        dynamics=ROUNDS,
        control={"max": 2.0, "server": True, "shared": True},
        cost={"running": 0.0, "effort": 0.0},
        solver={"objective": "server"},
    )
    return mfgfl.solve(game)


@pytest.fixture(scope="module")
def wide_report(wide_plan):
    return mfgfl.baselines(wide_plan, seeds=40)


def held_out_losses(plan, seeds, schedule):
    """(round,), by `train`."""
    runs = [mfgfl.train(plan.game.updated({"training.seed": int(seed)}), schedule) for seed in seeds]
    return np.mean([run.history("mse") for run in runs], axis=0)


def test_an_overfit_comes_first_in_the_verdict_with_the_best_on_held_out_rows(wide_plan, wide_report):
    planned = held_out_losses(wide_plan, wide_report.seeds, wide_plan)
    own = held_out_losses(wide_plan, wide_report.seeds, None)
    summary = wide_report.summary()
    losses = {name: contender["test"]["mse"] for name, contender in summary["contenders"].items()}
    best = min(losses, key=losses.get)
    assert losses[best] < min(planned[-1], own[-1], own[0])
    assert (summary["overfits"], summary["best_on_test"]) == (True, best)
    assert wide_report.verdict.startswith(
        f"The schedule overfits: on this one set of held-out rows its loss is {planned[-1]:.3g}"
    )
    assert f"{best}, with {losses[best]:.3g}" in wide_report.verdict
    assert f"the game's own run has {own[-1]:.3g}; the untrained model has {own[0]:.3g}" in wide_report.verdict
    assert "would do" not in wide_report.verdict


def test_an_overfit_gets_a_warning_that_points_to_validation_rows(wide_plan, wide_report):
    assert wide_report.summary()["contenders"]["constant"]["settings"]["rate"] == pytest.approx(2.0)
    assert Code.OVERFITS in wide_plan.warning_codes
    assert wide_report.warning_codes == (Code.OVERFITS,)
    assert all("data.validation" in warning for warning in wide_report.warnings)
    assert "overfits" in wide_report.plot().get_suptitle()


def test_an_overfit_shows_even_if_every_contender_shares_it(wide_report):
    alike = replace(wide_report, score=np.broadcast_to(wide_report.score[0], wide_report.score.shape))
    assert alike.overfits
    assert alike.best_on_test in alike.references


def test_the_verdict_goes_by_the_test_rows_and_advises_nothing(wide_report):
    """The schedule gets the least training risk, and the best baseline's test loss."""
    score, risk = wide_report.score.copy(), wide_report.risk.copy()
    risk[0] = wide_report.least_risk
    score[:] = score[wide_report.contenders.index(wide_report.best_baseline)]
    found = replace(wide_report, score=score, risk=risk, references=None, reference_score=None)
    assert (found.outcome, found.test_outcome) == ("wins", "ties")
    assert found.report().startswith("On the test rows the schedule ties with the best baseline")
    assert ". " not in found.verdict


def test_a_plan_of_few_weights_does_not_overfit(plan):
    assert mfgfl.baselines(plan, seeds=4).summary()["overfits"] is False


def test_a_higher_bound_is_advised_only_if_it_gains(bowl):
    """The best constant rate is 1 / η = 10, so a bound of 10 is reached and yet holds nothing back."""

    def advice(highest):
        game = bowl(dynamics=ROUNDS, control={"max": highest})
        return [text for text in mfgfl.baselines(mfgfl.solve(game), seeds=2).warnings if "control.max" in text]

    assert len(advice(2.0)) == 1
    assert advice(10.0) == []


def test_more_seeds_are_not_advised_where_nothing_is_random(bowl):
    found = mfgfl.baselines(mfgfl.solve(bowl(dynamics=ROUNDS)), seeds=2)
    tied = replace(found, risk=np.broadcast_to(found.risk[0], found.risk.shape))
    assert tied.outcome == "ties"
    assert "--seeds" not in tied.report()


@pytest.mark.slow
def test_the_wide_case():
    found = mfgfl.baselines(mfgfl.solve(case("wide")))
    best = found.summary()["contenders"][found.best_on_test]
    assert best["test"]["log_loss"] == pytest.approx(0.603, abs=0.003)
    assert found.verdict.startswith("The schedule overfits")
    assert f"the untrained model has {np.log(2):.3f}" in found.verdict
    assert found.warning_codes == (Code.OVERFITS,)
