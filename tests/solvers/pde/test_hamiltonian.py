import numpy as np
import pytest

from mfgfl_solvers.pde.coefficients import Node, RateTerms
from mfgfl_solvers.pde.monotone import best_rate, exact_rate, hamiltonian


def random_node(generator, effort):
    lowest = generator.uniform(-1, 1)
    control = RateTerms(lowest, lowest + generator.uniform(0, 3), generator.uniform(-1, 2), effort)
    noise_variance, gradient_variance = generator.uniform(0, 0.05, 2) * (generator.random(2) < 0.7)
    return control, Node(*generator.normal(0, 0.15, 2), noise_variance, gradient_variance), *generator.normal(0, (1, 2))


def by_brute_force(control, node, first, second, rates, upwind):
    drift = node.uncontrolled_drift - rates * node.gradient
    diffusion = node.noise_variance + node.gradient_variance * rates**2 + drift**2
    diffusion = np.maximum(diffusion, np.abs(drift)) if upwind else diffusion
    return first * drift + second * diffusion / 2 + control.effort / 2 * (rates - control.reference) ** 2


@pytest.mark.parametrize("effort", [0.0, 0.01, 0.5])
def test_no_rate_beats_the_chosen_one(effort):
    generator, concave = np.random.default_rng(1), 0
    for _ in range(1000):
        control, node, _, second = setting = random_node(generator, effort)
        rate = best_rate(*setting)
        assert control.lowest <= rate <= control.highest
        searched = by_brute_force(*setting, np.linspace(control.lowest, control.highest, 2001), upwind=False)
        assert by_brute_force(*setting, rate, upwind=False) <= searched.min() + 1e-14
        concave += effort + second * (node.gradient_variance + node.gradient**2) < 0
    assert concave > (100 if effort < 0.1 else 0)


@pytest.mark.parametrize("effort", [0.0, 0.01, 0.5])
def test_the_exact_minimum_covers_the_upwind_pieces(effort):
    generator = np.random.default_rng(2)
    for _ in range(1000):
        control, *_ = setting = random_node(generator, effort)
        searched = by_brute_force(*setting, np.linspace(control.lowest, control.highest, 20001), upwind=True)
        resolution = np.abs(np.diff(searched)).max()
        least = hamiltonian(*setting, exact_rate(*setting))
        assert searched.min() - resolution - 1e-14 <= least <= searched.min() + 1e-14


def test_an_indifferent_client_keeps_the_reference_rate():
    assert best_rate(RateTerms(0.0, 2.0, 0.7, 0.0), Node(0.1, 0.2, 0.01, 0.0), 0.0, 0.0) == pytest.approx(
        0.7, abs=1e-15
    )


def test_a_client_on_the_top_of_a_ridge_leaves_it():
    assert abs(best_rate(RateTerms(-1.0, 1.0, 0.0, 0.0), Node(0.0, 0.2, 0.01, 0.0), 0.0, -1.0)) == 1
