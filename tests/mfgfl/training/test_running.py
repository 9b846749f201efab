"""Threads, precision, interruption and memory."""

import tracemalloc

import numpy as np
import pytest

from mfgfl import load_game, train
from mfgfl.training import trainer as trainer_module
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.runtime import threads


@pytest.mark.parametrize("algorithm", ["fedavg", "qfedavg", "perfedavg", "fedavgm", "fedyogi", "scaffold"])
def test_any_number_of_threads_gives_identical_numbers(small_game, algorithm, monkeypatch):
    settings = {"algorithm": algorithm, "q": 1.0, "epochs": 2, "batch": 4, "rounds": 200, "fraction": 0.8}
    trainer = Trainer(small_game("mlp", sizes=range(3, 100), game={"dynamics": {"noise": 0.01}}, **settings))
    runs = []
    for count in (1, 2, 5):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        runs.append(trainer.run(5, rounds=15).server)
    np.testing.assert_array_equal(runs[1:], [runs[0]] * 2)


@pytest.mark.parametrize("algorithm", ["fedavg", "fedavgm", "fedadam", "scaffold", "qfedavg"])
def test_many_runs_at_once_are_the_runs_of_their_seeds(small_game, algorithm, monkeypatch):
    others = {"dynamics": {"noise": 0.1}, "start": {"std": 0.3}}
    trainer = Trainer(small_game("logistic", game=others, algorithm=algorithm, q=1.0, fraction=0.5))
    alone = [trainer.run(seed).server for seed in range(5)]
    monkeypatch.setattr(trainer_module, "_WEIGHTS_AT_ONCE", 40)
    monkeypatch.setattr(trainer_module, "_SEATS_DRAWN_AT_ONCE", 30)
    np.testing.assert_array_equal(trainer.run_many(range(5)), alone)


def test_drawing_cohorts_in_blocks_changes_nothing(small_game, monkeypatch):
    trainer, schedule = Trainer(small_game(fraction=0.5, rounds=20)), np.linspace(1, 0, 20)
    whole = trainer.run(0, schedule)
    monkeypatch.setattr(trainer_module, "_SEATS_DRAWN_AT_ONCE", 10)
    np.testing.assert_array_equal(trainer.run(0, schedule).server, whole.server)
    np.testing.assert_array_equal(trainer.run(0, schedule).steps, 30 * np.arange(21))


def test_a_prepared_game_replays_what_train_does(small_game):
    trainer, run = Trainer(small_game()), train(small_game(seed=9), 0.5)
    np.testing.assert_array_equal(trainer.scorer.risk(trainer.run(9, 0.5).server), run.risk)


def test_ctrl_c_ends_a_run_in_the_middle_of_a_round(small_game):
    def interrupt(fraction):
        assert fraction == 0
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Trainer(small_game(local_steps=10**9, rounds=1)).run(0, report=interrupt)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["logistic", "softmax", "mlp"])
def test_single_precision_follows_double(small_game, model):
    single, double = (train(small_game(model, algorithm="perfedavg", precision=p)) for p in ("float32", "float64"))
    assert 0 < np.abs(single.server - double.server).max() < 1e-5
    np.testing.assert_allclose(single.risk, double.risk, rtol=1e-5)


def test_memory_does_not_grow_as_rounds_times_clients(small_game):
    game = small_game(sizes=[1] * 2000, algorithm="fedsgd", rounds=4000, fraction=0.005)
    train(game.updated({"training.rounds": 1}))
    tracemalloc.start()
    try:
        train(game)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2000 * 4000


def test_the_example_learns():
    run = train(load_game("synthetic"))
    assert run.history("accuracy")[-1] > 0.75
    assert run.warnings == ()
