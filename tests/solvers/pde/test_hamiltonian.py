import numpy as np
import pytest

from mfgfl_solvers.pde.chain import Node, RateChoice
from mfgfl_solvers.pde.hamiltonian import best_rate, twice_least_hamiltonian


def random_node(generator, effort):
    lowest = generator.uniform(-1, 1)
    choice = RateChoice(lowest, lowest + generator.uniform(0, 3), generator.uniform(-1, 2), effort)
    base, scaled = generator.uniform(0, 0.05, 2) * (generator.random(2) < 0.7)
    return choice, Node(*generator.normal(0, 0.15, 2), base, scaled), *generator.normal(0, 2, 2)


def by_brute_force(choice, node, rise, bend, rates, upwind):
    shift = node.coast - rates * node.descent
    spread = node.base + node.scaled * rates**2 + shift**2
    spread = np.maximum(spread, np.abs(shift)) if upwind else spread
    return (rise * shift + bend * spread) / 2 + choice.effort / 2 * (rates - choice.reference) ** 2


@pytest.mark.parametrize("effort", [0.0, 0.01, 0.5])
def test_no_rate_beats_the_chosen_one(effort):
    generator, concave = np.random.default_rng(1), 0
    for _ in range(1000):
        choice, node, _, bend = setting = random_node(generator, effort)
        rate = best_rate(*setting)
        assert choice.lowest <= rate <= choice.highest
        searched = by_brute_force(*setting, np.linspace(choice.lowest, choice.highest, 2001), upwind=False)
        assert by_brute_force(*setting, rate, upwind=False) <= searched.min() + 1e-14
        concave += effort + bend * (node.scaled + node.descent**2) < 0
    assert concave > (100 if effort < 0.1 else 0)


@pytest.mark.parametrize("effort", [0.0, 0.01, 0.5])
def test_the_exact_minimum_covers_the_upwind_pieces(effort):
    generator = np.random.default_rng(2)
    for _ in range(1000):
        choice, *_ = setting = random_node(generator, effort)
        searched = by_brute_force(*setting, np.linspace(choice.lowest, choice.highest, 20001), upwind=True)
        resolution = np.abs(np.diff(searched)).max()
        assert searched.min() - resolution - 1e-14 <= twice_least_hamiltonian(*setting) / 2 <= searched.min() + 1e-14


def test_an_indifferent_client_keeps_the_reference_rate():
    assert best_rate(RateChoice(0.0, 2.0, 0.7, 0.0), Node(0.1, 0.2, 0.01, 0.0), 0.0, 0.0) == pytest.approx(
        0.7, abs=1e-15
    )


def test_a_client_on_the_top_of_a_ridge_leaves_it():
    assert abs(best_rate(RateChoice(-1.0, 1.0, 0.0, 0.0), Node(0.0, 0.2, 0.01, 0.0), 0.0, -1.0)) == 1
