"""The forecast against derivations, against every possible run, and against real runs."""

import itertools

import numpy as np
import pytest
from scipy.stats import ncx2

import mfgfl
from mfgfl.warnings import Code
from support import SHARED, needs_public_data, quadratic

CLINICS = {"generator": {"kind": "clinics", "clients": 6, "rows": 30, "features": 2}, "l2": 0.05}
SYNTHETIC = {
    "generator": {"kind": "synthetic", "clients": 5, "features": 2, "classes": 3},
    "model": "softmax",
    "l2": 0.01,
}
TRAINING = {"rounds": 5, "local_steps": 4, "step": 0.05, "batch": 3}


def assert_like_real_runs(found, std_margin, risk_margin):
    real, runs = found.check, found.check.runs
    assert found.method == "moments"
    np.testing.assert_allclose(found.final_server_std, real.final_server_std, rtol=std_margin)
    assert np.all(np.abs(found.final_server - real.final_server) < (0.02 + 4 / runs**0.5) * real.final_server_std)
    assert found.excess_risk == pytest.approx(real.risk[-1] - found.least_risk, rel=risk_margin)


def test_a_quadratic_gives_the_moments_of_its_autoregression_and_a_chi_square_risk():
    clients = [quadratic(name, 2.0, 0.5, gradient_noise=0.3) for name in "abc"]
    game = mfgfl.Game(client=clients, training=TRAINING, dynamics={"noise": 0.2}, start={"std": 0.1})
    found, a, steps = mfgfl.forecast(game, 2.0), 1 - 0.05 * 2 * 0.5, 4 * np.arange(6)
    added = 0.05 * (0.2**2 + 4 * 0.3**2)
    gap, variance = 2 * a**steps, 0.01 * a ** (2 * steps) + added / 3 * (1 - a ** (2 * steps)) / (1 - a**2)
    np.testing.assert_allclose(found.server[:, 0], 2 - gap, atol=1e-13)
    np.testing.assert_allclose(found.server_std[:, 0] ** 2, variance, rtol=1e-12)
    law = ncx2(1, gap**2 / variance, scale=0.25 * variance)
    np.testing.assert_allclose([found.risk, found.risk_std], [law.mean(), law.std()], rtol=1e-10)
    np.testing.assert_allclose(law.cdf(found.risk_low), 0.05, atol=0.003)
    np.testing.assert_allclose(law.cdf(found.risk_high), 0.95, atol=0.003)
    drift = (1 - a**4) ** 2 * (gap**2 + variance)[:-1] + added * (1 - a**8) / (1 - a**2)
    np.testing.assert_allclose(found.client_drift**2, drift, rtol=1e-12)
    assert (found.method, found.least_risk, found.warnings) == ("moments", pytest.approx(0, abs=1e-15), ())


@pytest.mark.parametrize("sampling", ["uniform", "size", "size_without_replacement"])
@pytest.mark.parametrize("averaging", ["uniform", "size"])
def test_cohorts_and_momentum_give_the_law_of_every_possible_run(sampling, averaging):
    sizes, centres, curvatures = (
        np.array([1.0, 1.0, 3.0, 5.0]),
        np.array([-1.0, 0.5, 2.0, 1.0]),
        np.array([1.0, 3.0, 0.5, 2.0]),
    )
    clients = [quadratic(str(k), centres[k], curvatures[k], share=sizes[k]) for k in range(4)]
    keys = {"algorithm": "fedavgm", "server_momentum": 0.6, "server_step": 1.3, "rounds": 3, "fraction": 0.5}
    game = mfgfl.Game(client=clients, training=TRAINING | keys | {"sampling": sampling, "averaging": averaging})
    pairs, odds = np.array(list(itertools.product(range(4), repeat=2))), np.ones(4) if sampling == "uniform" else sizes
    left = odds.sum() - odds[pairs[:, 0]] * (sampling != "size")
    chances = odds[pairs].prod(axis=1) / odds.sum() / left * ((pairs[:, 0] != pairs[:, 1]) | (sampling == "size"))
    a, pulls = (sizes if averaging == "size" else np.ones(4))[pairs], (1 - (1 - 0.05 * curvatures) ** 4)[pairs]
    w, m, chance = np.zeros(1), np.zeros(1), np.ones(1)
    for _ in range(3):
        m = 0.6 * m[:, None] + (a * pulls * (centres[pairs] - w[:, None, None])).sum(axis=2) / a.sum(axis=1)
        w, m, chance = (w[:, None] + 1.3 * m).ravel(), m.ravel(), np.outer(chance, chances).ravel()
    found, std = mfgfl.forecast(game), np.sqrt(chance @ w**2 - (chance @ w) ** 2)
    assert found.final_server.item() == pytest.approx(chance @ w, abs=0.02 * std)
    assert found.final_server_std.item() == pytest.approx(std, rel=0.015)


FLIPPED = [{"client": "clinic2", "time": 0.32, "labels": "flipped"}]
TURNED = [{"client": "clinic3", "time": 0.5, "loss": {"kind": "quadratic", "center": 1.0}}]
CURVED = [
    {"client": "clinic3", "time": 0.5, "loss": {"kind": "double_well", "radius": 0.0, "tilt": 0.5, "height": 0.05}}
]


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize(
    ("training", "others"),
    [
        ({}, {}),
        ({"algorithm": "fedprox", "proximal": 3.0, "server_step": 2.0}, {"fault": FLIPPED + TURNED}),
        ({"algorithm": "fedavgm", "fraction": 0.67, "stragglers": 0.25}, {"start": {"mean": 0.3, "std": 0.1}}),
        ({"sampling": "size", "averaging": "uniform", "fraction": 0.5}, {"dynamics": {"noise": 0.05}}),
        ({"algorithm": "centralized"}, {}),
        ({}, {"fault": CURVED}),
    ],
)
def test_a_table_is_forecast_as_real_runs_turn_out(model, training, others):
    game = mfgfl.Game(data=CLINICS | {"model": model}, training=TRAINING | training, **others)
    schedule = np.random.default_rng(0).uniform(0.3, 1.7, (5, 1 if "centralized" in training.values() else 6, 3))
    found = mfgfl.forecast(game, schedule, check=10_000)
    assert_like_real_runs(found, std_margin=0.03, risk_margin=0.03)
    np.testing.assert_allclose(found.risk_std[1:], found.check.risk_std[1:], rtol=0.1)
    assert found.check.agrees


def test_softmax_is_forecast_as_real_runs_turn_out():
    assert_like_real_runs(mfgfl.forecast(mfgfl.Game(data=SYNTHETIC, training=TRAINING), check=10_000), 0.03, 0.03)


def test_a_formula_is_forecast_with_its_own_noise():
    wavy = mfgfl.Loss(
        value=lambda w: np.cosh(w - 0.3).sum(axis=1), gradient=lambda w: np.sinh(w - 0.3), noise=lambda w: 0.3 + 0.1 * w
    )
    game = mfgfl.Game(
        client=[{"loss": wavy}, quadratic("b", [1.0, -1.0])], start={"mean": [1.5, 0.0]}, training=TRAINING
    )
    found = mfgfl.forecast(game, check=10_000)
    assert found.method == "moments"
    np.testing.assert_allclose(found.final_server_std, found.check.final_server_std, rtol=0.03)
    np.testing.assert_allclose(found.risk, found.check.risk, rtol=2e-3)


def test_a_wide_linear_model_gives_the_same_from_its_rows_as_from_tables(monkeypatch):
    game = mfgfl.Game(data=CLINICS, training=TRAINING, fault=FLIPPED)
    tabulated = mfgfl.forecast(game)
    monkeypatch.setattr("mfgfl_solvers.moments.scope.MOST_TABULATED_WEIGHTS", 0)
    np.testing.assert_allclose(mfgfl.forecast(game).server_std, tabulated.server_std, rtol=1e-9)


def test_the_drift_and_the_band_are_those_of_real_runs():
    game = mfgfl.Game(data=CLINICS | {"model": "logistic"}, training=TRAINING | {"fraction": 0.5})
    # With equal steps FedNova is FedAvg, but it is forecast by runs.
    moments, runs = mfgfl.forecast(game), mfgfl.forecast(game.updated({"training.algorithm": "fednova"}))
    assert (moments.method, runs.method, runs.warning_codes) == ("moments", "runs", (Code.FORECAST_BY_RUNS,))
    np.testing.assert_allclose(moments.drift_by_client, runs.drift_by_client, rtol=0.05)
    np.testing.assert_allclose(moments.client_drift, runs.client_drift, rtol=0.02)
    for end in ("risk_low", "risk_high"):
        assert np.all(np.abs(getattr(moments, end) - getattr(runs, end)) <= 0.25 * runs.risk_std + 1e-12)


def test_a_run_without_chance_has_no_spread():
    game = mfgfl.Game(data=CLINICS | {"model": "logistic"}, training=TRAINING | {"batch": "all"})
    found = mfgfl.forecast(game, check=2)
    np.testing.assert_allclose(found.server, mfgfl.train(game).server, atol=1e-12)
    assert found.final_server_std.max() < 1e-12
    assert found.check.agrees


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"training.algorithm": "fedadam", "training.server_step": 0.1}, "does not cover fedadam"),
        ({"training.algorithm": "scaffold"}, "does not cover scaffold"),
        ({"training.algorithm": "fedprox", "training.stragglers": 0.5}, "stragglers"),
        ({"training": {"rounds": 2, "epochs": 1}}, "epochs"),
        ({"data.model": "mlp", "data.hidden": [2]}, "network"),
        ({"training.batch": 1, "training.step": 0.2}, "heavy tails"),
    ],
)
def test_where_the_closure_does_not_apply_it_makes_runs_and_says_why(settings, reason):
    found = mfgfl.forecast(mfgfl.Game(data=CLINICS, training=TRAINING).updated(settings), check=1000)
    assert (found.method, found.check.agrees) == ("runs", True)
    assert reason in found.warnings[found.warning_codes.index(Code.FORECAST_BY_RUNS)]


def test_a_double_well_gets_its_two_modes_from_runs():
    game = mfgfl.Game(client=[{"loss": {"kind": "double_well"}}], dynamics={"noise": 0.1}, training={"rounds": 30})
    found = mfgfl.forecast(game)
    assert (found.method, "double well" in found.warnings[0]) == ("runs", True)
    assert found.final_server_std.item() == pytest.approx(1.0, abs=0.01)
    assert mfgfl.forecast(game.updated({"start.mean": 1.0})).method == "moments"


@pytest.mark.parametrize("step", [3.0, 1e3])
def test_a_diverging_run_has_no_band(step, cli):
    found = mfgfl.forecast(mfgfl.Game(data=CLINICS, training=TRAINING | {"step": step, "rounds": 40}), check=10)
    assert Code.DIVERGES in found.warning_codes
    assert np.isnan([found.risk[-1], found.risk_std[-1], found.risk_high[-1], *found.final_server_std]).all()
    assert "DIVERGES" in found.report()
    found.save("f.h5")
    assert cli("show", "f.h5", "--json").json["risk"][-1] is None
    assert cli("plot", "f.h5").status == 0


def test_a_check_can_fail(monkeypatch):
    monkeypatch.setattr("mfgfl.training.closure.MOST_MISS", np.inf)
    game = mfgfl.Game(client=[{"loss": {"kind": "double_well"}}], dynamics={"noise": 0.1}, training={"rounds": 30})
    found = mfgfl.forecast(game, check=500)
    assert not found.check.agrees
    assert "do NOT agree" in found.report()


def test_the_command_saves_shows_and_draws(cli):
    import xarray

    ran = cli("forecast", "clinics", "--check", 50, "--json", "-o", "f.h5", "--plot", "f.png")
    assert ran.json == cli("show", "f.h5", "--json").json
    assert {"distance", "sampling_floor", "agrees", "seconds"} <= ran.json["check"].keys()
    assert len(ran.json["risk"]) == len(ran.json["risk_std"]) == len(ran.json["client_drift"]) + 1
    assert all(cli("plot", "f.h5", "--kind", kind).status == 0 for kind in ("risk", "weights", "drift"))
    with xarray.open_datatree("f.h5") as tree:
        assert tree["forecast"]["drift_by_client"].dims == ("trained_round", "client")
    assert "at least 2" in cli("forecast", "clinics", "--check", 1).err


@needs_public_data
@pytest.mark.parametrize("fraction", [1.0, 0.5, 0.2])
@pytest.mark.parametrize("table", ["heart", "radon", "contraception"])
def test_public_tables_are_forecast_within_6_percent_of_2500_runs(table, fraction):
    game = mfgfl.load_game(SHARED / "cases" / f"{table}_plan.toml", {"training.fraction": fraction})
    assert_like_real_runs(mfgfl.forecast(game, check=2500), std_margin=0.06, risk_margin=0.1)
