"""Clipping, noise and Poisson sampling, and who honours them."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import mfgfl
from mfgfl.algorithms import Aggregator, Algorithm, ClientRule
from mfgfl.data.loading import load_federation
from mfgfl.training.trainer import Trainer
from mfgfl.warnings import Code
from mfgfl_solvers.accounting import Mechanism, epsilon_of
from mfgfl_solvers.federated.private_mean import PrivateMean, simulated_normals
from plan_gradients import slopes


def private(**changes):
    game = mfgfl.Game(
        data={"generator": {"kind": "clinics", "clients": 20, "rows": 12, "features": 2}, "standardize": False},
        training={"rounds": 5, "local_steps": 2, "batch": "all", "step": 0.1, "cohort": 4, "sampling": "poisson"},
        privacy={"clip": 0.2, "noise_multiplier": 1.0, "delta": 1e-5},
    )
    return game.updated({key.replace("__", "."): value for key, value in changes.items()})


@settings(deadline=None)
@given(arrays(st.sampled_from([np.float64, np.float32]), (1, 3, 4)), st.floats(1e-6, 1e6))
def test_no_client_moves_the_sum_by_more_than_the_clip(updates, clip):
    mean, no_noise = PrivateMean(clip, 1.0, 1), np.zeros((1, 4))
    with np.errstate(all="ignore"):
        moved = mean.noisy_mean(updates, no_noise) - mean.noisy_mean(updates[:, 1:], no_noise)
    assert np.linalg.norm(moved) <= clip * (1 + 1e-12)


def test_short_updates_pass_and_long_ones_keep_their_direction():
    updates = np.array([[[0.3, -0.4], [3e200, -4e200], [0.0, 0.0], [np.nan, 1.0], [np.inf, 1.0]]])
    expected = [[[0.3, -0.4], [0.6, -0.8], [0, 0], [0, 0], [0, 0]]]
    np.testing.assert_allclose(PrivateMean(1.0, 1.0, 1).clipped(updates), expected)


def test_the_noise_has_its_spread_for_every_drawn_cohort_the_empty_one_included():
    """At Λ = 0 a round's move is its noise alone."""
    trainer, seeds = Trainer(private(training__cohort=2, privacy__noise_multiplier=1.5)), np.arange(4000)
    moves = np.diff(trainer.run_many(seeds, 0.0), axis=1).swapaxes(0, 1)
    sizes = np.count_nonzero(trainer.cohorts(seeds, 0, 5).steps, axis=2)
    for size in range(5):
        assert stats.kstest(moves[sizes == size].ravel(), stats.norm(0, 1.5 * 0.2 / 2).cdf).pvalue > 1e-3
    np.testing.assert_allclose(np.corrcoef(moves.swapaxes(0, 1).reshape(4000, -1).T), np.eye(15), atol=0.07)


def test_each_client_joins_by_itself():
    trainer = Trainer(private())
    cohorts = trainer.cohorts(np.arange(20_000), 0, 1)
    joined = np.zeros((20_000, 20))
    np.add.at(joined, (np.arange(20_000)[:, None], cohorts.members[0]), cohorts.steps[0] > 0)
    assert joined.max() == 1
    np.testing.assert_allclose(joined.mean(axis=0), 0.2, atol=0.012)
    np.testing.assert_allclose(np.cov(joined.T), 0.16 * np.eye(20), atol=0.008)


def test_a_run_is_the_same_alone_and_among_others():
    trainer = Trainer(private(training__stragglers=0.25))
    np.testing.assert_allclose(trainer.run_many(np.arange(50))[7], trainer.run(7).server, rtol=1e-12)


@pytest.mark.parametrize("sampling", ["poisson", "uniform"])
def test_a_cohort_may_be_larger_than_the_pilot_that_stands_for_the_fleet(sampling):
    game = private(privacy__population=1000, training__fraction=0.05, training__sampling=sampling)
    cohorts = Trainer(game).cohorts(np.arange(4000), 0, 1)
    sizes = np.count_nonzero(cohorts.steps[0], axis=1)
    assert (sizes.mean(), sizes.var()) == pytest.approx((50, 47.5 * (sampling == "poisson")), rel=0.07)
    assert stats.chisquare(np.bincount(cohorts.members[cohorts.steps > 0])).pvalue > 1e-3


def test_epsilon_is_the_fleets():
    """dp-accounting gives 2.4681 for q = 0.05, z = 1 and 40 rounds."""
    run = mfgfl.train(private(privacy__population=1000, training__cohort=50, training__rounds=40))
    assert 2.4681 <= run.summary()["privacy"]["epsilon"] <= 1.02 * 2.4681
    assert run.epsilon <= float(re.search(r"ε ≤ (\S+) at δ = 1e-05", run.report())[1]) < run.epsilon + 0.01


@pytest.mark.parametrize(("sampling", "clips"), [("uniform", 2), ("size_without_replacement", 2), ("size", 8)])
def test_other_samplers_get_no_amplification_and_their_own_sensitivity(sampling, clips):
    run = mfgfl.train(private(training__sampling=sampling))
    assert run.epsilon == epsilon_of(Mechanism(5, 1e-5, 1.0), 1 / clips)
    assert Code.NO_AMPLIFICATION in run.warning_codes


def test_a_budget_gives_the_noise():
    run = mfgfl.train(private(privacy__epsilon=3.0))
    assert 2.9 < run.epsilon <= 3.0
    np.testing.assert_array_equal(
        run.server, mfgfl.train(private(privacy__noise_multiplier=run.noise_multiplier)).server
    )


def test_a_run_equals_its_transcription(tmp_path):
    game = private(training__algorithm="fedavgm", training__server_momentum=0.5, training__server_step=0.8)
    rows, cohorts = load_federation(game.data).train, Trainer(game).cohorts([0], 0, 5)
    server, momentum, clipped_shares = np.zeros(3), np.zeros(3), []
    for index in range(5):
        cohort, total, lengths = cohorts.at(index), np.zeros(3), []
        for client in cohort.members[cohort.steps > 0]:
            weights, x, y = server, rows.features[rows.of(client)], rows.targets[rows.of(client)]
            for _ in range(2):
                weights = weights - 0.1 * x.T @ (x @ weights - y) / len(y)
            lengths.append(np.linalg.norm(weights - server))
            total += (weights - server) * min(1, 0.2 / lengths[-1])
        clipped_shares.append(np.mean(np.array(lengths) > 0.2) if lengths else 0)
        momentum = 0.5 * momentum + (total + 1.0 * 0.2 * simulated_normals(cohort, 3)[0]) / 4
        server = server + 0.8 * momentum
    run = mfgfl.train(game)
    np.testing.assert_allclose(run.final_server, server, rtol=0, atol=1e-10)
    assert run.summary()["privacy"]["clipped_share"] == pytest.approx(clipped_shares)
    assert 0 < np.mean(clipped_shares) < 1
    run.save(tmp_path / "run.h5")
    assert mfgfl.load(tmp_path / "run.h5") == run


def test_the_gradient_goes_through_the_clip_and_the_noise():
    by_gradient, by_differences = slopes(private(training__algorithm="fedadam", training__cohort=2))
    np.testing.assert_allclose(by_gradient, by_differences, rtol=1e-6)


def test_a_forecast_has_the_noise():
    """At Λ = 0 the server is a random walk of 5 steps with the spread zC / m."""
    found = mfgfl.forecast(private(), 0.0, runs=2500)
    np.testing.assert_allclose(found.final_server_std, 5**0.5 * 0.2 / 4, rtol=0.05)
    assert found.summary()["privacy"]["noise_multiplier"] == 1


def test_a_plan_and_its_baselines_are_private():
    planning = {"solver__objective": "server", "dynamics__aggregation": "rounds", "cost__running": 0, "cost__effort": 0}
    plan = mfgfl.solve(private(control__shared=True, training__rounds=2, privacy__noise_multiplier=200, **planning))
    found = mfgfl.baselines(plan)
    assert plan.epsilon < 0.1
    assert "scaffold" not in found.contenders
    # The noise has a spread of 10 a round, which only a small server step could hide.
    assert found.excess_risk["constant"] > 50
    with pytest.raises(mfgfl.InputError, match="privacy"):
        mfgfl.compare(plan)
    assert Code.OTHER_PRIVACY in mfgfl.train(plan.game.updated({"privacy": None}), plan).warning_codes


def test_tune_chooses_the_clip_and_keeps_the_games_noise(monkeypatch):
    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (2.0, 2.0))
    game = private(privacy__clip=50.0, privacy__epsilon=8.0, data__test={"fraction": 0.2, "by": "client"})
    tuned = mfgfl.tune(game)
    run = mfgfl.train(game, tuned)
    assert "scaffold" not in tuned.algorithms
    assert run.clip == tuned.clip == tuned.settings["clip"] != 50
    assert run.epsilon == tuned.epsilon <= 8
    with pytest.raises(mfgfl.InputError, match="scaffold cannot honour"):
        mfgfl.tune(game, ["fedavg", "scaffold"])


class Remembering(ClientRule):
    def init(self, weights):
        return weights

    def send(self, work, state):
        return work.move, state


class Normalising(ClientRule):
    def __init__(self, axis):
        self.axis = axis

    def direction(self, step, state):
        gradient = step.gradient(step.weights)
        return gradient / np.linalg.norm(gradient, axis=self.axis, keepdims=True), state


def test_a_client_rule_that_keeps_to_its_own_seat_is_private():
    assert mfgfl.train(private(training__algorithm=Algorithm(client=Normalising(axis=-1)))).epsilon < np.inf


class Largest(Aggregator):
    def combine(self, updates, shares):
        return updates.max(axis=1)


@pytest.mark.parametrize(
    "algorithm",
    [
        "scaffold",
        "fednova",
        "qfedavg",
        "qfedsgd",
        "centralized",
        Algorithm(client=Remembering()),
        Algorithm(client=Normalising(axis=None)),
        Algorithm(client=Normalising(axis=1)),
        Algorithm(aggregator=Largest()),
    ],
)
def test_an_algorithm_that_needs_more_than_the_noisy_sum_is_refused(algorithm):
    with pytest.raises(mfgfl.InputError, match=r"cannot honour \[privacy\]"):
        mfgfl.train(private(training__algorithm=algorithm))


@pytest.mark.parametrize("verb", [mfgfl.solve, mfgfl.equilibria, lambda game: mfgfl.evaluate(game, 1.0)])
def test_the_game_refuses_privacy(verb):
    with pytest.raises(mfgfl.InputError, match=r"cannot honour \[privacy\]"):
        verb(private())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"privacy": {"clip": 1, "delta": 1e-5}}, "either noise_multiplier"),
        ({"privacy__population": 10}, "fewer than the 20 clients"),
        ({"training__sampling": "uniform", "training__stragglers": 0.25}, 'need sampling = "poisson"'),
    ],
)
def test_settings_that_give_no_guarantee_are_refused(changes, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.train(private(**changes))


def test_what_epsilon_does_not_cover_is_warned_of():
    assert mfgfl.train(private()).warning_codes == ()
    assert Code.NOT_COVERED_BY_EPSILON in mfgfl.train(private(data__standardize=True)).warning_codes
    assert Code.LARGE_DELTA in mfgfl.train(private(privacy__delta=0.05)).warning_codes
    assert "No privacy" in mfgfl.train(private(privacy__noise_multiplier=0)).report()


def test_a_delta_that_needs_no_noise_is_refused():
    """In 5 rounds of 4 among ten million, a client joins with the chance 2e-6."""
    game = private(privacy={"clip": 0.2, "epsilon": 1.0, "delta": 1e-5, "population": 10**7})
    with pytest.raises(mfgfl.InputError, match="a chance of only 2e-06"):
        mfgfl.train(game)


def test_a_stored_private_game_ignores_no_setting_that_was_never_made(tmp_path):
    mfgfl.train(private()).save(tmp_path / "run.h5")
    assert mfgfl.load(tmp_path / "run.h5").game.ignored_settings() == []
