"""Each algorithm against a plain NumPy transcription of its pseudocode.

The transcriptions borrow only the random choices of clients and rows, which test_sampling.py checks.
"""

import numpy as np
import pytest
from scipy.special import expit, softmax

from mfgfl import train
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.models.batches import place_batch
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, BATCH, HESSIAN_BATCH, draw

L2 = 0.1


class Device:
    """One seat of one round. Its derivatives are taken by the complex step and by hand, not by the kernels."""

    def __init__(self, trainer, round_index, seat, client, steps):
        self.settings, self.model, self.steps = trainer.game.training, trainer.game.data.model, steps
        self.batching = trainer.setup.problem.model.batching
        rows = trainer.population.federation.train
        self.x, self.y = rows.features[rows.of(client)], rows.targets[rows.of(client)]
        self.size, self.stream = self.y.size, draw(draw(self.settings.seed, round_index), seat)

    def batch(self, step, purpose=BATCH):
        buffer = np.zeros(100, np.int64)
        return buffer[
            slice(*place_batch(np.arange(self.size), self.batching, self.stream, purpose, step, True, buffer))
        ]

    def loss(self, w):
        w = w.reshape(3, -1)
        z = self.x @ w
        if self.model == "softmax":
            losses = -np.log(softmax(z, axis=1)[np.arange(self.size), self.y.astype(int)])
        elif self.model == "logistic":
            losses = -np.log(np.where(self.y == 1, expit(z[:, 0]), expit(-z[:, 0])))
        else:
            losses = 0.5 * (z[:, 0] - self.y) ** 2
        return losses.mean() + L2 / 2 * np.sum(w[1:] ** 2)

    def gradient(self, w, rows=slice(None)):
        x, y, w = self.x[rows], self.y[rows], w.reshape(3, -1)
        z = x @ w
        if self.model == "softmax":
            errors = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True) - np.eye(3)[y.astype(int)]
        else:
            errors = (z if self.model == "linear" else 1 / (1 + np.exp(-z))) - y[:, None]
        return (x.T @ errors / len(x) + L2 * w * [[0], [1], [1]]).ravel()

    def hessian(self, w, rows):
        return np.array([self.gradient(w + 1e-30j * unit, rows).imag * 1e30 for unit in np.eye(w.size)])

    def sgd(self, start, proximal=0.0):
        w = start
        for step in range(self.steps):
            w = w - self.settings.step * (self.gradient(w, self.batch(step)) + proximal * (w - start))
        return w


def fedsgd(w, devices, settings):
    return w - settings.step * np.average([d.gradient(w) for d in devices], axis=0, weights=[d.size for d in devices])


def fedavg(w, devices, settings):
    return sum(d.size * d.sgd(w) for d in devices) / sum(d.size for d in devices)


def fedprox(w, devices, settings):
    return np.mean([d.sgd(w, settings.proximal) for d in devices], axis=0)


def fair_step(w, devices, moves, q, lipschitz):
    losses = [d.loss(w) for d in devices]
    deltas = [loss**q * move for loss, move in zip(losses, moves, strict=True)]
    h = [q * loss ** (q - 1) * move @ move + lipschitz * loss**q for loss, move in zip(losses, moves, strict=True)]
    return w - sum(deltas) / sum(h)


def qfedsgd(w, devices, settings):
    return fair_step(w, devices, [d.gradient(w) for d in devices], settings.q, settings.lipschitz or 1 / settings.step)


def qfedavg(w, devices, settings):
    lipschitz = settings.lipschitz or 1 / settings.step
    return fair_step(w, devices, [lipschitz * (w - d.sgd(w)) for d in devices], settings.q, lipschitz)


def perfedavg(start, devices, settings):
    alpha, beta, models = settings.inner_step, settings.step, []
    for device in devices:
        w = start
        for step in range(device.steps):
            adapted = w - alpha * device.gradient(w, device.batch(step, ADAPTATION_BATCH))
            hessian = 0 if settings.first_order else device.hessian(w, device.batch(step, HESSIAN_BATCH))
            w = w - beta * (np.eye(w.size) - alpha * hessian) @ device.gradient(adapted, device.batch(step))
        models.append(w)
    return np.mean(models, axis=0)


def cohorts_of(game):
    trainer = Trainer(game)
    cohorts = trainer.cohorts([game.training.seed], 0, game.round_count)
    for index, (members, steps) in enumerate(zip(cohorts.members[:, 0], cohorts.steps[:, 0], strict=True)):
        yield [Device(trainer, index, seat, members[seat], steps[seat]) for seat in np.flatnonzero(steps)]


BY_SIZE = {"sampling": "size", "averaging": "uniform"}
CASES = [
    (fedsgd, {}),
    (fedavg, {"epochs": 2, "batch": 4}),
    (fedavg, {"local_steps": 5, "batch": 4, "stragglers": 0.5}),
    (fedprox, {"epochs": 2, "batch": 4, "proximal": 0.7, "stragglers": 0.5, **BY_SIZE}),
    (qfedsgd, {"q": 2.0, **BY_SIZE}),
    (qfedsgd, {"q": 0.5, "lipschitz": 7.0, **BY_SIZE}),
    (qfedavg, {"q": 2.0, "epochs": 2, "batch": 4, **BY_SIZE}),
    (qfedavg, {"q": 0.5, "lipschitz": 7.0, "epochs": 1, "batch": 4, **BY_SIZE}),
    (perfedavg, {"local_steps": 3, "batch": 4, "inner_step": 0.1, "averaging": "uniform"}),
    (perfedavg, {"local_steps": 3, "batch": 4, "inner_step": 0.1, "averaging": "uniform", "first_order": True}),
]


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize(("algorithm", "settings"), CASES)
def test_algorithm_equals_its_pseudocode(small_game, model, algorithm, settings):
    game = small_game(model, data={"l2": L2}, algorithm=algorithm.__name__, fraction=0.67, seed=3, **settings)
    expected = [np.zeros(9 if model == "softmax" else 3)]
    for devices in cohorts_of(game):
        expected.append(algorithm(expected[-1], devices, game.training))
    assert np.abs(expected[-1]).max() > 0.01
    np.testing.assert_allclose(train(game).server, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("algorithm", "settings"), CASES)
def test_stepping_from_python_equals_the_compiled_rounds(small_game, algorithm, settings):
    others = {"dynamics": {"noise": 0.1}, "fault": [{"client": "c3", "time": 0.13, "labels": "flipped"}]}
    game = small_game("logistic", game=others, algorithm=algorithm.__name__, fraction=0.67, **settings)
    rates = np.random.default_rng(0).uniform(0.5, 1.5, (6, 6, 3))
    policy = Schedule(lambda batch, weights: rates[batch.clock // game.training.steps_per_round, batch.clients])
    np.testing.assert_allclose(train(game, policy).server, train(game, rates).server, rtol=0, atol=1e-13)


@pytest.fixture
def flower(monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    return pytest.importorskip("flwr.server.strategy.aggregate", reason="Flower is not installed")


def test_fedavg_aggregates_as_flower_does(small_game, flower):
    game, w = small_game("softmax", data={"l2": L2}, epochs=2, batch=4, fraction=0.67), np.zeros(9)
    for devices in cohorts_of(game):
        (w,) = flower.aggregate([([device.sgd(w)], device.size) for device in devices])
    np.testing.assert_allclose(train(game).final_server, w, rtol=0, atol=1e-10)


def test_qfedavg_aggregates_as_flower_does(small_game, flower):
    from flwr.serverapp.strategy.qfedavg import compute_delta_and_h

    settings = {"algorithm": "qfedavg", "q": 2.0, "epochs": 2, "batch": 4, "fraction": 0.67, **BY_SIZE}
    game, w = small_game("softmax", data={"l2": L2}, **settings), np.zeros(9)
    for devices in cohorts_of(game):
        sent = [compute_delta_and_h([w], [device.sgd(w)], 2.0, 1 / 0.05, device.loss(w)) for device in devices]
        (w,) = flower.aggregate_qffl([w], [delta for delta, _ in sent], [[np.array(h)] for _, h in sent])
    np.testing.assert_allclose(train(game).final_server, w, rtol=0, atol=1e-10)
