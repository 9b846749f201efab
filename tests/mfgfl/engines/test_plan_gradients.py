"""The gradient of a real run, for every algorithm, against differences of runs on the compiled path."""

import numpy as np
import pytest

import mfgfl
from mfgfl.algorithms import Aggregator, Algorithm, ClientRule, ServerRule
from mfgfl.game.training_settings import ALGORITHMS
from plan_gradients import slopes

COHORTS = {
    "uniform": {},
    "repeated and late": {"training.sampling": "size", "training.cohort": 12, "training.stragglers": 0.25},
}


def example(settings):
    return mfgfl.load_game("joint_plan", {"data.model": "logistic", "training.step": 0.3, **settings})


@pytest.mark.parametrize("cohorts", COHORTS)
@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name != "centralized"])
def test_every_built_in_algorithm(name, cohorts):
    own = {"training.proximal": 0.7, "training.q": 1.5, "training.inner_step": 0.2}
    by_gradient, by_differences = slopes(example({"training.algorithm": name, **own, **COHORTS[cohorts]}))
    np.testing.assert_allclose(by_gradient, by_differences, rtol=1e-6)
    assert np.all(by_differences != 0)


@pytest.mark.parametrize("by_moments", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"data.model": "linear"},
        {"control.shape": "diagonal", "cost.running": 0.5, "cost.effort": 0.01},
        {"control.shared": True, "cost.effort": 0.01, "data.validation": {"fraction": 0.3}, "data.l2": 0.1},
        {"data.model": "linear", "training.algorithm": "fedprox", "training.proximal": 0.7, "dynamics.noise": 0.1},
    ],
    ids=["linear", "diagonal", "validation", "proximal"],
)
def test_every_kind_of_cost(settings, by_moments):
    by_gradient, by_differences = slopes(example({"training.step": 0.02, **settings}), by_moments)
    np.testing.assert_allclose(by_gradient, by_differences, rtol=2e-3 if by_moments else 1e-6)


class Median(Aggregator):
    def combine(self, updates, shares):
        return np.median(updates, axis=1)


class Clipped(Aggregator):
    clip = 0.05
    ranges = {"clip": (0.01, 1.0)}  # noqa: RUF012

    def combine(self, updates, shares):
        lengths = np.linalg.norm(updates, axis=2, keepdims=True)
        return np.average(updates * np.clip(0.2 * self.clip / lengths, None, 1.0), axis=1)


class TopOneWithMomentum(ClientRule):
    def init(self, weights):
        return {"momentum": np.zeros_like(weights), "error": np.zeros_like(weights)}

    def direction(self, step, state):
        state["momentum"] *= 0.5
        state["momentum"] += step.gradient(step.weights) - 0.1 * step.gradient(step.server)
        return state["momentum"], state

    def send(self, work, state):
        wanted = work.move + state["error"]
        sent = np.where(np.abs(wanted) >= np.sort(np.abs(wanted), axis=2)[..., -1:], wanted, 0)
        return sent, {**state, "error": wanted - sent}


class Counting(ServerRule):
    def init(self, weights):
        return 0, None

    def direction(self, step, state):
        count, last = state
        return np.tanh(step.update) / (1 + count) + (0 if last is None else last / 2), (count + 1, step.update)


@pytest.mark.parametrize("cohorts", COHORTS)
@pytest.mark.parametrize(
    "parts",
    [{"aggregator": Median()}, {"aggregator": Clipped()}, {"client": TopOneWithMomentum()}, {"server": Counting()}],
    ids=lambda parts: type(*parts.values()).__name__,
)
def test_rules_in_plain_numpy(parts, cohorts):
    by_gradient, by_differences = slopes(example({"training.algorithm": Algorithm(**parts), **COHORTS[cohorts]}))
    np.testing.assert_allclose(by_gradient, by_differences, rtol=1e-6)


def test_differentiating_leaves_autograd_as_it_was():
    from autograd.numpy.numpy_boxes import ArrayBox

    before = set(vars(ArrayBox))
    slopes(example({}))
    assert set(vars(ArrayBox)) == before
