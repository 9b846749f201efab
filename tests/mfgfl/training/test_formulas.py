"""Games by formula, against the recursions of a quadratic loss."""

import numpy as np
import pytest

from mfgfl import Game, InputError, Loss, NotConverged, train
from mfgfl.training.trainer import Trainer


def quadratic(center, curvature=1.0, **keys):
    return {"loss": {"kind": "quadratic", "center": center, "curvature": curvature}, **keys}


def test_fedavg_settles_where_the_clients_contractions_balance():
    game = Game(
        client=[quadratic(1.0, 1.0, share=3.0), quadratic(-1.0, 4.0)],
        training={"rounds": 40, "local_steps": 5, "step": 0.1},
    )
    pulls = np.array([3 * (1 - 0.9**5), 1 - 0.6**5])
    expected, run = pulls @ [1, -1] / pulls.sum(), train(game)
    assert run.final_server.item() == pytest.approx(expected, abs=1e-12)
    assert run.final_risk == pytest.approx(0.75 * 0.5 * (expected - 1) ** 2 + 0.25 * 2 * (expected + 1) ** 2)
    assert run.summary()["test"] is None


def test_a_step_adds_the_variance_of_the_game():
    flat = Loss(value=lambda w: w[:, 0] * 0, gradient=np.zeros_like, noise=lambda w: np.full_like(w, 0.4))
    game = Game(
        client=[{"loss": flat, "gradient_noise": 0.3, "noise": 0.7}],
        start={"mean": [0.0] * 2000},
        training={"rounds": 20, "local_steps": 3, "step": 0.04},
    )
    moves = np.diff(Trainer(game).run(0, 2.0).server, axis=0)
    assert moves.var() == pytest.approx(3 * 0.04 * (0.7**2 + 2**2 * (0.3**2 + 0.4**2)), rel=0.025)


def test_per_fedavg_contracts_by_the_square_of_the_inner_step():
    game = Game(
        client=[quadratic(0.0, 2.0)],
        start={"mean": 1.0},
        training={"algorithm": "perfedavg", "rounds": 1, "local_steps": 1, "step": 0.1, "inner_step": 0.2},
    )
    assert train(game).final_server.item() == pytest.approx(1 - 0.1 * 2 * 0.6**2, abs=1e-10)


def test_the_server_draws_one_start_and_the_horizon_sets_the_rounds():
    game = Game(client=[quadratic(0.0), quadratic(0.0)], start={"mean": [5.0] * 4000, "std": 2.0}, horizon=0.3)
    server = train(game).server
    assert (server[0].mean(), server[0].std()) == pytest.approx((5, 2), abs=0.1)
    np.testing.assert_allclose(server, np.outer(0.99 ** np.array([0, 10, 20, 30]), server[0]))


def test_the_risk_is_the_games_target_if_it_names_one():
    run = train(Game(client=[quadratic(1.0)], cost={"target": {"kind": "quadratic", "center": 3.0}}))
    np.testing.assert_allclose(run.risk, 0.5 * (run.server[:, 0] - 3) ** 2)


def test_a_formula_that_overflows_is_divergence():
    game = Game(client=[{"loss": {"kind": "double_well"}}], start={"mean": 3.0}, training={"step": 1.0, "rounds": 9})
    with pytest.raises(NotConverged, match="round 1"):
        train(game)


def test_q_ffl_refuses_a_negative_loss():
    game = Game(client=[{"loss": {"kind": "linear", "slope": 1.0}}], start={"mean": -1.0})
    with pytest.raises(InputError, match="negative"):
        train(game.updated({"training.algorithm": "qfedavg", "training.q": 1.0}))
