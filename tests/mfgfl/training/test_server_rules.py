"""The algorithms with state, each against a NumPy transcription of its paper, and against Flower's strategies.

The transcriptions borrow only the cohorts, which test_sampling.py checks.
"""

from types import SimpleNamespace

import numpy as np
import pytest

import mfgfl
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import Trainer

S, BETA, BETA2, TAU = 0.7, 0.8, 0.95, 0.01
KEYS = {"server_step": S, "server_momentum": BETA, "server_beta2": BETA2, "server_epsilon": TAU}


class Clients:
    def __init__(self, game, rates=None):
        trainer = Trainer(game)
        rows, cohorts = trainer.population.federation.train, trainer.cohorts([0], 0, game.round_count)
        self.rows = [(rows.features[rows.of(k)], rows.targets[rows.of(k)]) for k in range(6)]
        self.a = rows.sizes if game.training.averaging == "size" else np.ones(6)
        self.rates = game.training.step * (np.ones((6, 6, 3)) if rates is None else rates)
        self.rounds = [
            [(k, count) for k, count in zip(members, steps, strict=True) if count]
            for members, steps in zip(cohorts.members[:, 0], cohorts.steps[:, 0], strict=True)
        ]

    def descend(self, t, k, steps, w, correction=0.0):
        x, y = self.rows[k]
        for _ in range(steps):
            w = w - self.rates[t, k] * (x.T @ (1 / (1 + np.exp(-x @ w)) - y) / len(y) + correction)
        return w

    def mean(self, t, values):
        return np.average(values, axis=0, weights=[self.a[k] for k, _ in self.rounds[t]])

    def delta(self, t, w):
        return self.mean(t, [self.descend(t, k, steps, w) - w for k, steps in self.rounds[t]])


def fedavgm(clients):
    w = m = np.zeros(3)
    for t in range(6):
        m = BETA * m + clients.delta(t, w)
        yield (w := w + S * m)


def adaptive(clients, second_moment):
    w, m, v = np.zeros(3), np.zeros(3), np.full(3, TAU**2)
    for t in range(6):
        delta = clients.delta(t, w)
        m, v = BETA * m + (1 - BETA) * delta, second_moment(v, delta)
        yield (w := w + S * m / (np.sqrt(v) + TAU))


def fedadam(clients):
    return adaptive(clients, lambda v, delta: BETA2 * v + (1 - BETA2) * delta**2)


def fedyogi(clients):
    return adaptive(clients, lambda v, delta: v - (1 - BETA2) * delta**2 * np.sign(v - delta**2))


def fedadagrad(clients):
    return adaptive(clients, lambda v, delta: v + delta**2)


def scaffold(clients):
    w, own = np.zeros(3), np.zeros((6, 3))
    for t in range(6):
        c, old, moves = np.average(own, axis=0, weights=clients.a), own.copy(), []
        for k, steps in clients.rounds[t]:
            end, moving = clients.descend(t, k, steps, w, c - old[k]), clients.rates[t, k] != 0
            own[k, moving] = (old[k] - c)[moving] + (w - end)[moving] / (steps * clients.rates[t, k, moving])
            moves.append(end - w)
        yield (w := w + S * clients.mean(t, moves))


def fednova(clients):
    w = np.zeros(3)
    for t, cohort in enumerate(clients.rounds):
        normalised = clients.mean(t, [(clients.descend(t, k, steps, w) - w) / steps for k, steps in cohort])
        yield (w := w + S * clients.mean(t, [steps for _, steps in cohort]) * normalised)


ALGORITHMS = [fedavgm, fedadam, fedyogi, fedadagrad, scaffold, fednova]
COHORTS = [
    {},
    {"fraction": 0.5},
    {"fraction": 0.67, "sampling": "size", "averaging": "uniform", "stragglers": 0.25},
    {"fraction": 0.67, "sampling": "size_without_replacement", "averaging": "uniform", "stragglers": 0.5},
]


@pytest.mark.parametrize("cohorts", COHORTS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_algorithm_equals_its_paper_compiled_and_in_numpy(small_game, algorithm, cohorts):
    game = small_game("logistic", algorithm=algorithm.__name__, batch="all", local_steps=4, **KEYS, **cohorts)
    rates = np.random.default_rng(0).uniform(-0.3, 1.5, (6, 6, 3)).clip(0)
    expected = list(algorithm(Clients(game, rates)))
    assert np.abs(expected[-1]).max() > 0.01
    for schedule in (rates, Schedule(lambda batch, weights: rates[batch.clock // 4, batch.clients])):
        np.testing.assert_allclose(mfgfl.train(game, schedule).server[1:], expected, rtol=0, atol=1e-10)


def test_fednova_removes_the_bias_of_unequal_epochs(small_game):
    rows = Trainer(small_game()).population.federation.train
    optimum, settings = (
        np.linalg.lstsq(rows.features, rows.targets)[0],
        {"epochs": 1, "batch": 1, "step": 2e-4, "rounds": 8000},
    )
    nova, plain = (mfgfl.train(small_game(algorithm=name, **settings)).final_server for name in ("fednova", "fedavg"))
    assert np.abs(nova - optimum).max() < 0.01 < 0.05 < np.abs(plain - optimum).max()


def test_scaffold_reaches_the_optimum_from_which_fedavg_drifts(small_game):
    rows = Trainer(small_game()).population.federation.train
    optimum, settings = (
        np.linalg.lstsq(rows.features, rows.targets)[0],
        {"batch": "all", "rounds": 300, "fraction": 0.5},
    )
    corrected, plain = (
        mfgfl.train(small_game(algorithm=name, **settings)).final_server for name in ("scaffold", "fedavg")
    )
    assert np.abs(corrected - optimum).max() < 1e-9 < 0.05 < np.abs(plain - optimum).max()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_solve_refuses_it_and_says_why(small_game, algorithm):
    with pytest.raises(mfgfl.InputError, match=f"does not describe {algorithm.__name__}, because it"):
        mfgfl.solve(small_game(algorithm=algorithm.__name__))


@pytest.mark.parametrize("name", ["fedavgm", "fedadam", "fedyogi", "fedadagrad"])
def test_flowers_strategy_gives_the_same_run_where_the_definitions_agree(small_game, monkeypatch, name):
    """Flower starts v at 0, its FedAdagrad has no momentum, and its FedAdam corrects the step's bias."""
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    strategies = pytest.importorskip("flwr.server.strategy", reason="Flower is not installed")
    from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

    keys = KEYS | {"server_momentum": 0.0 if name == "fedadagrad" else BETA}
    game, w = small_game("logistic", algorithm=name, batch="all", fraction=0.5, **keys), np.zeros(3)
    start, adaptive_keys = (
        {"initial_parameters": ndarrays_to_parameters([w])},
        {"eta": S, "beta_1": BETA, "beta_2": BETA2, "tau": TAU},
    )
    strategy = {
        "fedavgm": lambda: strategies.FedAvgM(**start, server_learning_rate=S, server_momentum=BETA),
        "fedadam": lambda: strategies.FedAdam(**start, **adaptive_keys),
        "fedyogi": lambda: strategies.FedYogi(**start, **adaptive_keys),
        "fedadagrad": lambda: strategies.FedAdagrad(**start, eta=S, tau=TAU),
    }[name]()
    strategy.v_t, clients = [np.full(3, TAU**2)], Clients(game)
    for t, cohort in enumerate(clients.rounds):
        if name == "fedadam":
            strategy.eta = S * (1 - BETA ** (t + 2)) / np.sqrt(1 - BETA2 ** (t + 2))
        sent = [(ndarrays_to_parameters([clients.descend(t, k, steps, w)]), clients.a[k]) for k, steps in cohort]
        results = [(None, SimpleNamespace(parameters=own, num_examples=rows, metrics={})) for own, rows in sent]
        (w,) = parameters_to_ndarrays(strategy.aggregate_fit(t + 1, results, [])[0])
    np.testing.assert_allclose(mfgfl.train(game).final_server, w, rtol=0, atol=1e-10)
