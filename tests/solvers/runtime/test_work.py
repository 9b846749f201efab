import pytest

from mfgfl_solvers.runtime.work import Work, how_many_fit


@pytest.mark.parametrize(("budget", "expected"), [(0.1, 2), (7.9, 3), (8.0, 4), (1e9, 10)])
def test_as_many_fit_as_the_budget_pays_for_within_the_bounds(budget, expected):
    assert how_many_fit(budget, 2.0, least=2, most=10) == expected


def test_parts_of_a_work_add_and_repeat():
    assert (Work(each=1.0, fixed=10.0) + Work(each=2.0)).repeated(3).seconds(4) == 3 * (10 + 4 * (1 + 2))


def test_runs_share_the_fixed_time_among_a_hundred_at_most():
    work = Work(each=1.0, fixed=100.0)
    assert work.runs_within(50.0, least=1, most=1000) == 50 / (1 + 100 / 100)
    assert work.runs_within(50.0, least=1, most=25) == 50 / (1 + 100 / 25)
