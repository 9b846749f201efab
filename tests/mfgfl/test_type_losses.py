"""What the grid tabulates is what training computes, by other kernels and in another order."""

import numpy as np
import pytest

import mfgfl
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.population import load_population
from mfgfl.problem.type_losses import type_losses
from mfgfl_solvers.models.model import exact_batch

STEP = 0.05
STEPS = 20
FAULTS = [
    {"client": "a", "time": 0.2, "labels": "flipped"},
    {"client": "b", "time": 0.4, "loss": {"kind": "double_well"}},
]


def table_game(tmp_path, model, **data):
    random = np.random.default_rng(0)
    rows = [f"{'abc'[row % 3]},{random.integers(4)},{random.integers(2)}" for row in range(95)]
    (tmp_path / "rows.csv").write_text("\n".join(["client,x,y", *rows]))
    data |= {"file": tmp_path / "rows.csv", "client": "client", "target": "y", "model": model, "l2": 0.3}
    return mfgfl.Game(data=data, training={"step": STEP, "batch": 4}, fault=[] if "types" in data else FAULTS)


def formula_game():
    own = mfgfl.Loss(value=lambda w: np.cosh(w).sum(axis=1), gradient=np.sinh, noise=np.cos)
    clients = [
        {"name": "a", "loss": own, "gradient_noise": [0.2, 0.5]},
        {"name": "b", "loss": {"kind": "quadratic", "center": [1.0, -1.0]}, "gradient_noise": 0.3},
    ]
    return mfgfl.Game(client=clients, fault=FAULTS[1:])


@pytest.mark.parametrize("model", ["linear", "logistic", "formulas"])
def test_each_types_table_is_the_models_loss_before_and_after_the_faults(tmp_path, model):
    game = formula_game() if model == "formulas" else table_game(tmp_path, model)
    population = load_population(game)
    losses = type_losses(ClientTypes(game, population))
    trained = ClientLosses(game, population).model(STEP, STEPS)
    points = np.random.default_rng(1).normal(size=(7, 2))
    in_force = losses.in_force(STEP * np.arange(STEPS + 1))
    assert set(in_force.flat) == set(range(len(losses.losses)))
    for step in (0, STEPS - 1):
        for client, index in enumerate(in_force[step]):
            table = losses.losses[index].tabulate(points.T)
            batch = exact_batch(np.full(len(points), client), step)
            np.testing.assert_allclose(table.value, trained.losses(points, batch), rtol=1e-12)
            np.testing.assert_allclose(table.gradient.T, trained.gradients(points, batch), atol=1e-12)
            covariances = STEP * trained.gradient_covariances(points, batch)
            np.testing.assert_allclose(table.covariance.T, covariances, atol=1e-12)


@pytest.mark.parametrize("data", [{}, {"types": 2}, {"validation": {"fraction": 0.3}}], ids=str)
def test_the_grids_risk_is_trainings(tmp_path, data):
    game = table_game(tmp_path, "logistic", **data)
    population = load_population(game)
    points = np.random.default_rng(1).normal(size=(7, 2))
    tabulated = type_losses(ClientTypes(game, population)).risk(points.T)
    np.testing.assert_allclose(tabulated, ClientLosses(game, population).risk.values(points), rtol=1e-12)
