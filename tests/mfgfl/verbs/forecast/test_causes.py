"""A check that fails names its cause."""

import math

import pytest

import mfgfl
from support import case


@pytest.mark.parametrize("cohort", [1, 2])
def test_a_law_of_few_points_is_named(cohort, tmp_path):
    """One round of full batches ends at one point for each cohort of the four clients."""
    found = mfgfl.forecast(case("one_of_four", training__fraction=cohort / 4), check=20_000)
    assert not found.check.agrees
    assert f"only {math.comb(4, cohort)} different points" in found.check.cause
    assert "means and spreads hold" in found.check.verdict()
    found.save(tmp_path / "forecast.h5")
    assert mfgfl.load(tmp_path / "forecast.h5").summary()["check"]["cause"] == found.check.cause


def test_a_law_of_blurred_points_is_named_as_not_normal():
    check = mfgfl.forecast(case("one_of_four", dynamics__noise=0.005), check=20_000).check
    assert not check.agrees
    assert check.cause.startswith("the final weights are not normal")


def test_a_check_that_agrees_has_no_cause():
    check = mfgfl.forecast(mfgfl.load_game("clinics"), check=500).check
    assert (check.agrees, check.cause) == (True, None)
