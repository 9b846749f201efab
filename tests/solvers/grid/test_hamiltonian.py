import numpy as np
import pytest

from mfgfl_solvers.grid.chain import Node, Rule
from mfgfl_solvers.grid.hamiltonian import best_rate, least_hamiltonian


def random_node(generator, effort):
    lowest = generator.uniform(-1, 1)
    rule = Rule(*np.zeros(len(Rule._fields)))._replace(
        lowest=lowest, highest=lowest + generator.uniform(0, 3), reference=generator.uniform(-1, 2), effort=effort
    )
    base, scaled = generator.uniform(0, 0.05, 2) * (generator.random(2) < 0.7)
    return rule, Node(*generator.normal(0, 0.15, 2), base, scaled), *generator.normal(size=2)


def by_brute_force(rule, node, slope, bend, rates, upwind):
    shift = node.coast - rates * node.descent
    spread = node.base + node.scaled * rates**2 + shift**2
    spread = np.maximum(spread, np.abs(shift)) if upwind else spread
    return slope * shift + bend * spread + rule.effort / 2 * (rates - rule.reference) ** 2


@pytest.mark.parametrize("effort", [0.0, 0.01, 0.5])
def test_no_rate_beats_the_chosen_one(effort):
    generator, concave = np.random.default_rng(1), 0
    for _ in range(1000):
        rule, node, _, bend = setting = random_node(generator, effort)
        rate = best_rate(*setting)
        assert rule.lowest <= rate <= rule.highest
        searched = by_brute_force(*setting, np.linspace(rule.lowest, rule.highest, 2001), upwind=False)
        assert by_brute_force(*setting, rate, upwind=False) <= searched.min() + 1e-14
        concave += effort + 2 * bend * (node.scaled + node.descent**2) < 0
    assert concave > (100 if effort < 0.1 else 0)


@pytest.mark.parametrize("effort", [0.0, 0.01, 0.5])
def test_the_exact_minimum_covers_the_upwind_pieces(effort):
    generator = np.random.default_rng(2)
    for _ in range(1000):
        rule, *_ = setting = random_node(generator, effort)
        searched = by_brute_force(*setting, np.linspace(rule.lowest, rule.highest, 20001), upwind=True)
        resolution = np.abs(np.diff(searched)).max()
        assert searched.min() - resolution - 1e-14 <= least_hamiltonian(*setting) <= searched.min() + 1e-14


def test_an_indifferent_client_keeps_the_reference_rate():
    rule = Rule(*np.zeros(len(Rule._fields)))._replace(highest=2.0, reference=0.7)
    assert best_rate(rule, Node(0.1, 0.2, 0.01, 0.0), 0.0, 0.0) == 0.7
