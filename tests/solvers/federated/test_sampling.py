"""Cohorts, batches and noise have the distributions that they claim."""

import numpy as np
from scipy import stats

from mfgfl_solvers.federated.cohorts import Participation
from mfgfl_solvers.federated.samplers import BySize, BySizeWithoutReplacement, Uniform
from mfgfl_solvers.models.batches import Batching, ClientTable, place_batch, rows_of
from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.runtime.copies import add_normals, copies_of
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, BATCH, add_noise

CANDIDATES = np.array([0, 2, 3, 5, 6])
SIZES = np.array([1.0, 2.0, 3.0, 4.0, 10.0])
UNIFORM = Uniform(5, shuffles_all=True)
OWN = np.arange(100, 107)


def counts(values):
    return np.unique(values, axis=0, return_counts=True)[1]


def batches(steps, shuffles, purpose=BATCH, resumed=False):
    buffer, batching = np.zeros(OWN.size + 3, np.int64), Batching(3, shuffles)
    return [buffer[slice(*place_batch(OWN, batching, 42, purpose, step, resumed, buffer))].copy() for step in steps]


def cohorts(sampler, rounds, seats=2, seed=0, first_round=0, **stragglers):
    drawn = Participation(sampler, CANDIDATES, seats, **stragglers).draw(
        np.full(7, 5), np.array([seed]), first_round, rounds
    )
    return drawn.members[:, 0], drawn.steps[:, 0]


def test_uniform_cohorts_are_distinct_clients_in_any_order_alike():
    members = cohorts(UNIFORM, 20_000)[0]
    assert np.isin(members, CANDIDATES).all()
    assert (members[:, 0] != members[:, 1]).all()
    assert counts(members).size == 20
    assert stats.chisquare(counts(members)).pvalue > 1e-3


def test_cohorts_by_size_are_drawn_with_replacement():
    members = cohorts(BySize(SIZES), 40_000)[0]
    assert stats.chisquare(counts(members), np.outer(SIZES, SIZES).ravel() * 100).pvalue > 1e-3


def test_without_replacement_each_seat_goes_by_size_among_those_left_and_the_order_is_random():
    in_order = SIZES[:, None] / 20 * SIZES / (20 - SIZES[:, None])
    chances = ((in_order + in_order.T) / 2)[~np.eye(5, dtype=bool)]
    assert stats.chisquare(counts(cohorts(BySizeWithoutReplacement(SIZES), 40_000)[0]), 40_000 * chances).pvalue > 1e-3


def test_among_many_copies_each_sits_as_often_as_the_game_assumes():
    seats = BySizeWithoutReplacement(np.tile(SIZES, 200)).choose(np.arange(200), 400)
    expected = BySizeWithoutReplacement(SIZES).expected_seats(2)
    np.testing.assert_allclose(np.bincount(seats.ravel() % 5) / 200**2, expected, atol=0.008)


def test_the_seed_changes_the_cohort_and_the_first_round_drawn_does_not():
    members = cohorts(UNIFORM, 1000)[0]
    np.testing.assert_array_equal(cohorts(UNIFORM, 600, first_round=400)[0], members[400:])
    other = cohorts(UNIFORM, 1000, seed=1)[0]
    for shifted in (other, np.roll(other, 1, axis=0), np.roll(other, -1, axis=0)):
        assert (shifted == members).all(axis=1).mean() < 0.08  # 1 in 20 by chance


def test_stragglers_are_any_clients_and_do_any_part_of_their_work():
    members, steps = cohorts(UNIFORM, 5000, seats=5, stragglers=3, keeps_partial_work=True)
    late = steps < 5
    assert (late.sum(axis=1) == 3).all()
    assert set(steps[late]) == {1, 2, 3, 4}
    assert stats.chisquare(counts(steps[late])).pvalue > 1e-3
    assert stats.chisquare(counts(members[late])).pvalue > 1e-3


def test_copies_use_every_row_equally_often_while_each_draws_with_replacement():
    table = ClientTable(np.empty((7, 1)), np.empty((2, 7)), np.array([0, 7]), np.arange(7), np.full(1, np.inf))
    same, copies = np.zeros(70, np.int64), copies_of(np.arange(70), 70)
    rows = np.array(
        [rows_of(table, Batching(2), Batch(same, same, same, step, copies=copies)).rows for step in range(3000)]
    )
    rows = rows.reshape(3000, 70, 2)
    assert (np.sort(rows, axis=1) == np.repeat(np.arange(7), 10)[:, None]).all()
    assert stats.chisquare(counts(rows[:, 13])).pvalue > 1e-3
    assert counts(rows[:, 13]).size == 49


def test_the_noise_of_copies_comes_in_mirrored_pairs():
    noise = np.zeros((20_000, 1))
    add_normals(np.zeros(20_000, np.int64), copies_of(np.arange(20_000), 20_000), 0, np.ones_like(noise), noise)
    np.testing.assert_array_equal(noise[::2], -noise[1::2])
    assert stats.kstest(noise[::2, 0], "norm").pvalue > 1e-3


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
        add_noise(7, step, 1.0, deviations, row)
    assert stats.kstest((draws / deviations).ravel(), "norm").pvalue > 1e-3
    np.testing.assert_allclose(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T), np.eye(6), atol=0.03)
