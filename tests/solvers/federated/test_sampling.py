"""Cohorts, batches and noise have the distributions that they claim."""

import numpy as np
from scipy import stats

from mfgfl_solvers.federated.batches import place_batch
from mfgfl_solvers.federated.cohorts import Sampling, draw_cohorts
from mfgfl_solvers.federated.setup import Rule
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, BATCH, add_noise

CANDIDATES = np.array([0, 2, 3, 5, 6])
FULL_STEPS = np.full(7, 5)
UNIFORM = Sampling(CANDIDATES, np.empty(0), 2, 0, False)
OWN = np.arange(100, 107)


def counts(values):
    return np.unique(values, axis=0, return_counts=True)[1]


def batches(steps, shuffles, purpose=BATCH, resumed=False):
    rule = Rule(0.1, 3, shuffles, 1, 0.0, 0.0, False, 0.0, 1.0, 1.0)
    buffer = np.zeros(OWN.size + rule.batch, np.int64)
    return [buffer[slice(*place_batch(OWN, rule, 42, purpose, step, resumed, buffer))].copy() for step in steps]


def test_uniform_cohorts_are_distinct_clients_in_any_order_alike():
    members = draw_cohorts(UNIFORM, FULL_STEPS, 0, 0, 20_000).members
    assert np.isin(members, CANDIDATES).all()
    assert (members[:, 0] != members[:, 1]).all()
    assert counts(members).size == 20
    assert stats.chisquare(counts(members)).pvalue > 1e-3


def test_cohorts_by_size_are_drawn_with_replacement():
    sizes = np.array([1.0, 2.0, 3.0, 4.0, 10.0])
    members = draw_cohorts(UNIFORM._replace(cumulative_sizes=sizes.cumsum()), FULL_STEPS, 0, 0, 40_000).members
    assert stats.chisquare(counts(members), np.outer(sizes, sizes).ravel() * 100).pvalue > 1e-3


def test_the_seed_changes_the_cohort_and_the_first_round_drawn_does_not():
    members = draw_cohorts(UNIFORM, FULL_STEPS, 0, 0, 1000).members
    np.testing.assert_array_equal(draw_cohorts(UNIFORM, FULL_STEPS, 0, 400, 600).members, members[400:])
    other = draw_cohorts(UNIFORM, FULL_STEPS, 1, 0, 1000).members
    for shifted in (other, np.roll(other, 1, axis=0), np.roll(other, -1, axis=0)):
        assert (shifted == members).all(axis=1).mean() < 0.08  # 1 in 20 by chance


def test_stragglers_are_any_clients_and_do_any_part_of_their_work():
    cohorts = draw_cohorts(Sampling(CANDIDATES, np.empty(0), 5, 3, True), FULL_STEPS, 0, 0, 5000)
    late = cohorts.steps < 5
    assert (late.sum(axis=1) == 3).all()
    assert set(cohorts.steps[late]) == {1, 2, 3, 4}
    assert stats.chisquare(counts(cohorts.steps[late])).pvalue > 1e-3
    assert stats.chisquare(counts(cohorts.members[late])).pvalue > 1e-3


def test_an_epoch_sees_every_row_once_and_keeps_its_short_last_batch():
    drawn = batches(range(3 * 4000), shuffles=True)
    assert [len(batch) for batch in drawn[:6]] == [3, 3, 1, 3, 3, 1]
    orders = np.concatenate(drawn).reshape(-1, OWN.size)
    assert (np.sort(orders) == OWN).all()
    assert counts(orders[:, [0, -1]]).size == 42
    assert stats.chisquare(counts(orders[:, [0, -1]])).pvalue > 1e-3
    np.testing.assert_array_equal(batches([7], shuffles=True, resumed=True)[0], drawn[7])


def test_batches_are_drawn_with_replacement_and_apart_for_each_purpose():
    main, other = (np.array(batches(range(5000), False, purpose)) for purpose in (BATCH, ADAPTATION_BATCH))
    for left, right in ((main[:, 0], main[:, 1]), (main[1:, 0], main[:-1, 2]), (main[:, 0], other[:, 0])):
        pairs = counts(np.column_stack([left, right]))
        assert pairs.size == 49
        assert stats.chisquare(pairs).pvalue > 1e-3


def test_noise_is_normal_and_independent():
    deviations, draws = np.array([1.0, 2.0, 3.0]), np.zeros((20_000, 3))
    for step, row in enumerate(draws):
        add_noise(7, step, deviations, row)
    assert stats.kstest((draws / deviations).ravel(), "norm").pvalue > 1e-3
    np.testing.assert_allclose(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T), np.eye(6), atol=0.03)
