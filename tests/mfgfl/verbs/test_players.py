"""One of p clients deviates."""

import pytest

import mfgfl
from experiments.limits.deviation import GAME, exact_gains
from support import case


@pytest.fixture(scope="module")
def equilibrium():
    return mfgfl.solve(GAME)


@pytest.mark.parametrize("players", [2, 4])
def test_the_gain_is_a_close_lower_bound_on_the_exact_one(equilibrium, players):
    (exact,), found = exact_gains(equilibrium, [players]), mfgfl.evaluate(GAME, equilibrium, players=players).deviation
    assert 0 < found.error < exact / 5
    assert 0.8 * exact - 3 * found.error < found.gain < exact + 3 * found.error


@pytest.mark.parametrize("engine", ["grid", "schedule"])
def test_among_many_the_gain_is_the_exploitability(engine):
    found = mfgfl.evaluate(case("smooth", solver__engine=engine), 1.0, players=100)
    assert found.deviation.gain == pytest.approx(found.exploitability, rel=0.1, abs=3 * found.deviation.error)


def test_a_lone_client_learns_that_it_is_the_server():
    """Alone, it keeps what it learns in the first round. J = ½ (1 − λ₁/2)² (1 − λ₂/2)², and the Nash client idles."""
    game = mfgfl.Game(
        client=[{"loss": {"kind": "quadratic", "center": 1.0}}],
        training={"rounds": 2, "local_steps": 1, "step": 0.5},
        dynamics={"aggregation": "rounds"},
        control={"max": 1.0},
        cost={"running": 0, "effort": 0},
        solver={"engine": "schedule"},
    )
    found = mfgfl.evaluate(game, [0.5, 1.0], players=1)
    assert found.exploitability == pytest.approx(0, abs=1e-9)
    assert found.deviation.gain == pytest.approx(0.5 * 0.25 * (0.75**2 - 0.5**2))


def test_the_command_reports_and_stores_a_lower_bound(cli):
    outcome = cli("compare", "smooth", "--players", 200, "--particles", 2000, "--replicas", 0, "--json", "-o", "c.h5")
    deviation = outcome.json["deviation"]
    assert abs(deviation["gain"]) < 1e-3 + 3 * deviation["error"]
    assert cli("show", "c.h5", "--json").json["deviation"] == deviation
    assert "lower bound" in " ".join(cli("show", "c.h5").out.split())


@pytest.mark.parametrize(
    ("players", "settings", "message"),
    [
        (1, {}, "at least 2"),
        (2.5, {}, "whole number"),
        (10**9, {}, "fewer players"),
        (4, {"cost__interaction": {"kind": "entropy", "weight": 0.1}}, "no density"),
    ],
)
def test_impossible_players_are_refused(players, settings, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.evaluate(case("smooth", **settings), 1.0, players=players)
