"""The README's headline figures. Each test reads its figure from the README, so neither can change alone.

The speed ratios are not here: experiments/benchmarks measures them.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import mfgfl
from experiments.baselines.plans import table_game
from support import CASES, SHARED, case, needs_public_data, solved

ROOT = Path(__file__).resolve().parents[1]
README = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
EXPECTED = json.loads((CASES / "expected.json").read_text())


def stated(phrase):
    """The number that begins one of the README's phrases."""
    assert phrase in README
    return float(phrase.split()[0])


@pytest.mark.parametrize("name", EXPECTED)
def test_the_error_against_a_fine_reference(name):
    """The figures are bounds and nothing is random, so there is no margin."""
    assert len(EXPECTED) == 6 + 1
    bound = stated("4e-3 on two weights" if name == "two_weights" else "6e-4 of a fine reference on six one-weight")
    for key, expected in EXPECTED[name].items():
        np.testing.assert_allclose(getattr(solved(name), key), expected, rtol=0, atol=bound)


@needs_public_data
def test_the_density_predicts_fedavg_on_the_heart_data():
    fedavg = mfgfl.compare(solved("heart_rounds"), particles=10_000, replicas=10_000).fedavg
    # The margins are half of each figure's last digit.
    assert fedavg.distance <= stated("0.04 standard deviations") + 0.005
    assert fedavg.server_gap <= stated("1e-5 (") + 0.5e-5


@pytest.mark.slow
def test_what_tune_gains_on_a_wide_table():
    contenders = (summary := mfgfl.tune(case("wide")).summary())["contenders"]
    assert contenders[summary["recommended"]]["test_loss"] == pytest.approx(stated("0.59 from"), abs=0.01)
    assert contenders["as given"]["test_loss"] == pytest.approx(stated("0.63 as given"), abs=0.01)


@pytest.mark.slow
@needs_public_data
@pytest.mark.parametrize("table", ["radon", "heart"])
def test_a_plans_excess_risk_over_the_best_baselines(table):
    """The margin is twice the ratio's standard error over the 400 seeds, from the same table in docs/replay.md."""
    expected = re.search(
        rf"^\| {table} \|.*\| ([\d.]+) \(wins\)", (ROOT / "docs" / "replay.md").read_text("utf-8"), re.M
    )
    found = mfgfl.baselines(mfgfl.solve(table_game(table, SHARED / "data")), seeds=400)
    assert len(found.contenders) == 1 + 9
    ratio = found.excess_risk["schedule"] / found.excess_risk[found.best_baseline]
    assert ratio == pytest.approx(float(expected[1]), rel=0.12)
