"""ε against Google's dp-accounting, which shares no code with the accountant."""

import math

import numpy as np
import pytest
from scipy.stats import norm

from mfgfl_solvers.accounting import Mechanism, epsilon_of, noise_for

# q, z, rounds, δ, and the ε of dp-accounting 0.7.0's PLDAccountant. It pins old libraries, so it is no dependency.
BY_DP_ACCOUNTING = [
    (120 / 3383, 1.2, 100, 1e-05, 1.707471),
    (0.05, 1, 40, 1e-05, 2.468099),
    (60 / 2526, 1, 40, 1e-05, 1.258553),
    (0.01, 0.8, 1000, 1e-06, 3.706190),
    (0.001, 0.6, 5000, 1e-07, 3.437341),
    (0.001, 1, 100, 1e-06, 0.083792),
    (0.2, 2, 50, 1e-05, 3.488022),
    (0.5, 5, 20, 1e-05, 1.846052),
    (1, 4, 10, 1e-05, 3.341410),
    (1, 20, 100, 1e-08, 2.707607),
    (0.1, 0.5, 30, 0.0001, 15.235966),
    (0.02, 3, 200, 1e-05, 0.344158),
    (0.005, 1.5, 2000, 1e-09, 0.967731),
    (0.3, 0.7, 5, 0.001, 6.109780),
    (0.1, 10, 10, 1e-05, 0.101960),
    (0.0001, 0.5, 10000, 1e-06, 1.953246),
    (0.05, 1, 1, 1e-05, 1.032791),
    (0.9, 1, 3, 1e-05, 7.979203),
    (0.01, 4, 500, 1e-05, 0.187583),
    (0.2, 0.7, 100, 1e-05, 28.327574),
]


@pytest.mark.parametrize(("joining", "noise", "rounds", "delta", "expected"), BY_DP_ACCOUNTING)
def test_epsilon_is_never_below_dp_accountings_and_within_two_percent(joining, noise, rounds, delta, expected):
    assert expected <= epsilon_of(Mechanism(rounds, delta, 1.0, joining), noise) <= 1.02 * expected


def test_where_the_accountant_gives_up_the_bound_still_holds():
    assert 113.37 < epsilon_of(Mechanism(100, 1e-5, 1.0, 0.25), 0.4) < math.inf


@pytest.mark.parametrize(("noise", "sensitivity"), [(30.0, 2.0), (5.0, 1.0), (400.0, 20.0)])
def test_without_amplification_delta_is_the_hockey_stick_of_two_normals(noise, sensitivity):
    epsilon, shift = epsilon_of(Mechanism(9, 1e-5, sensitivity), noise), 3 * sensitivity / noise
    points = np.linspace(-15, 15, 600_001)
    delta = np.trapezoid(np.maximum(norm.pdf(points - shift) - math.exp(epsilon) * norm.pdf(points), 0), points)
    assert 0.98e-5 < delta <= 1e-5


@pytest.mark.parametrize(("joining", "budget"), [(0.05, 2.4681), (1.0, 0.3), (1.0, 1e4), (1e-3, 1.0)])
def test_the_noise_for_a_budget_spends_nearly_all_of_it(joining, budget):
    mechanism = Mechanism(40, 1e-5, 1.0, joining)
    assert 0.98 * budget < epsilon_of(mechanism, noise_for(mechanism, budget)) <= budget
