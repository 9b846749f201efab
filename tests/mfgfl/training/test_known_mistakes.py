"""Mistakes that other simulators have shipped, each on a case that can be worked out by hand."""

import numpy as np
import pytest

from mfgfl import Game, InputError, NotConverged, train
from mfgfl.training.trainer import Trainer


def means_game(targets, data=None, game=None, **training):
    """Only an intercept, so that a full-batch step of η moves a client η of the way to its mean target."""
    table = {"site": [name for name, own in targets.items() for _ in own], "y": np.concatenate(list(targets.values()))}
    keys = {"table": table, "client": "site", "target": "y", "features": []}
    return Game(data=keys | (data or {}), training={"rounds": 1, "step": 0.5} | training, **(game or {}))


def final(game, schedule=None):
    return train(game, schedule).final_server.item()


def test_clients_are_weighted_by_rows_and_not_by_batches():
    game = means_game({"a": [2.0], "b": [12.0] * 9}, epochs=1, batch=10)
    assert final(game) == pytest.approx(0.1 * 1 + 0.9 * 6)


def test_the_proximal_term_is_the_gradient_of_a_squared_distance_and_the_schedule_scales_it():
    game = means_game({"a": [8.0]}, algorithm="fedprox", proximal=3.0, local_steps=200, step=0.1)
    assert final(game) == pytest.approx(8 / (1 + 3))
    assert final(game, 0.5) == pytest.approx(8 / (1 + 3))


def test_q_ffl_weighs_by_the_loss_before_training():
    # Losses of 2 and 8 at w = 0; two steps reach 1.5 and 3; L = 2, so Δw is −3 and −6.
    game = means_game({"a": [2.0], "b": [4.0]}, algorithm="qfedavg", q=1.0, local_steps=2)
    assert final(game) == pytest.approx((2 * 3 + 8 * 6) / (3**2 + 2 * 2 + 6**2 + 2 * 8))


def test_q_ffl_survives_a_loss_of_zero_and_a_power_that_would_overflow():
    assert final(means_game({"a": [0.0], "b": [4.0]}, algorithm="qfedsgd", q=0.5)) == pytest.approx(4 / (1 + 2))
    assert final(means_game({"a": [1.0], "b": [1e3]}, algorithm="qfedsgd", q=99.0)) == pytest.approx(1e3 / (198 + 2))


@pytest.mark.parametrize("work", [{"epochs": 2}, {"local_steps": 2}])
def test_a_client_smaller_than_a_batch_takes_whole_steps(work):
    assert final(means_game({"a": [4.0, 4.0]}, batch=10, **work)) == pytest.approx(3.0)


@pytest.mark.parametrize("averaging", ["size", "uniform"])
def test_a_client_with_no_training_rows_is_tested_but_never_sampled(averaging):
    table = {"site": ["a", "a", "b"], "y": [4.0, 4.0, 7.0], "part": ["train", "train", "test"]}
    data = {"table": table, "test": {"column": "part", "values": ["test"]}}
    run = train(means_game({"a": [0.0]}, data, algorithm="fedsgd", averaging=averaging))
    assert (run.final_server.item(), run.steps, run.final_risk, run.risk_worst_tenth[-1]) == (2, 1, 2, 2)
    assert np.isnan(run.client_risk[1])
    assert run.summary()["test"]["mae"] == 5


def test_the_last_short_batch_is_not_dropped():
    run = train(means_game({"a": [8.0] * 21}, epochs=1, batch=10))
    assert (run.steps, run.final_server.item()) == (3, pytest.approx(7.0))


@pytest.mark.parametrize(("fraction", "expected"), [(0.29, 29), (0.57, 57), (0.145, 15), (0.001, 1), (1.0, 100)])
def test_a_fraction_of_100_clients(fraction, expected):
    game = means_game({str(index): [index + 0.5] for index in range(100)}, algorithm="fedsgd", fraction=fraction)
    assert train(game).steps == expected


def test_the_seed_changes_the_cohort():
    clients = {str(index): [index + 0.5] for index in range(100)}
    finals = [
        final(means_game(clients, algorithm="fedsgd", fraction=0.01, seed=seed)) for seed in (0, 0, *range(1, 20))
    ]
    assert finals[0] == finals[1]
    assert len(set(finals)) > 14


def test_a_schedule_does_not_slip_when_a_client_skips_rounds():
    game = means_game({"a": [1.0], "b": [-3.0], "c": [8.0]}, algorithm="fedsgd", fraction=0.3, rounds=30)
    rates, expected = np.random.default_rng(0).random((30, 3)), [0.0]
    for index, (client,) in enumerate(Trainer(game).cohorts([0], 0, 30).members[:, 0]):
        expected.append(expected[-1] + 0.5 * rates[index, client] * ([1, -3, 8][client] - expected[-1]))
    np.testing.assert_allclose(train(game, rates).server[:, 0], expected, atol=1e-14)


@pytest.mark.parametrize("algorithm", ["fedavg", "qfedavg"])
def test_an_overflow_names_its_round_and_keeps_the_rounds_before(algorithm):
    game = means_game({"a": [1.0], "b": [3.0]}, rounds=10, algorithm=algorithm, q=float(algorithm == "qfedavg"))
    with pytest.raises(NotConverged, match="diverged in round 4") as failure:
        train(game, lambda index: 1e200 if index == 3 else 1.0)
    run = failure.value.result
    assert run.diverged
    np.testing.assert_array_equal(run.risk[:-1], train(game).risk[:4])
    assert not np.isfinite(run.final_risk)


def test_a_risk_that_explodes_without_overflowing_is_divergence():
    # The error doubles each round, and 4⁵ is the first power of 4 past a thousand.
    with pytest.raises(NotConverged, match="diverged in round 5"):
        train(means_game({"a": [1.0]}, algorithm="fedsgd", step=3.0, rounds=20))


def test_a_risk_that_rises_gently_is_a_warning():
    (warning,) = train(means_game({"a": [1.0]}, algorithm="fedsgd", step=2.1, rounds=5)).warnings
    assert "The risk rose" in warning


def test_per_fedavg_may_raise_the_risk_before_adaptation_without_a_warning():
    # One step fits a from anywhere, so the server moves towards b alone.
    table = {"site": ["a"] * 9 + ["b"], "x": [1.0] * 9 + [0.1], "y": [0.0] * 9 + [10.0]}
    data = {"table": table, "features": ["x"], "intercept": False, "standardize": False}
    run = train(means_game({"a": [0.0]}, data, algorithm="perfedavg", inner_step=1.0, step=1.0, rounds=5))
    assert run.final_risk > run.risk[0]
    assert run.warnings == ()


def test_a_spike_that_passes_and_noise_about_an_optimum_are_not_divergence():
    game = means_game({"a": [1.0]}, algorithm="fedsgd", step=1.0, rounds=2)
    assert final(game, [1e4, 1.0]) == 1
    assert train(means_game({"a": [0.0]}, game={"dynamics": {"noise": 100.0}}, rounds=20)).final_risk > 1


def test_a_cohort_of_nothing_but_dropped_stragglers_is_refused():
    with pytest.raises(InputError, match=r"training\.stragglers"):
        train(means_game({"a": [1.0], "b": [2.0]}, stragglers=0.9))


def test_a_fault_starts_at_its_own_step_and_the_risk_stays_clean():
    # The pooled mean is 4, so a's target of 8 becomes 0 from the third step: 4, 6, 3, 1.5.
    fault = {"fault": [{"client": "a", "time": 1.0, "labels": "flipped"}]}
    run = train(means_game({"a": [8.0], "b": [0.0]}, game=fault, local_steps=4))
    assert run.final_server.item() == pytest.approx(0.75)
    np.testing.assert_allclose(run.client_risk, [0.5 * 7.25**2, 0.5 * 0.75**2])


def test_a_fault_can_give_a_tables_client_a_formula():
    fault = {"fault": [{"client": "a", "time": 1.0, "loss": {"kind": "quadratic", "center": -2.0}}]}
    assert final(means_game({"a": [8.0]}, game=fault, local_steps=2, rounds=2)) == pytest.approx(0.0)  # 4, 6, 2, 0


def test_the_server_step_multiplies_the_averaged_update():
    assert final(means_game({"a": [8.0]}, game={"start": {"mean": 4.0}}, local_steps=2, server_step=2.0)) == 10
