import multiprocessing
import os
import sys
import warnings

import numba
import numpy as np
import pytest

from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.stages import StageBoard, claim_task, finish_task, open_next_stage
from mfgfl_solvers.runtime.threads import Team, at_most_threads


@kernel()
def count_stages(counters, member, visits, mistakes):
    while True:
        stage, task = claim_task(counters, member)
        if task < 0:
            return
        mistakes[task] += visits[task] != stage
        visits[task] += 1
        if finish_task(counters):
            for other in range(visits.size):
                mistakes[other] += visits[other] != stage + 1
            open_next_stage(counters)


def stages_are_kept(watch=None):
    board, (visits, mistakes) = StageBoard(20_000, 5), np.zeros((2, 5), np.int64)
    Team(5).run_stages(board, lambda member: count_stages(board.counters, member, visits, mistakes), watch)
    return (visits == 20_000).all() and not mistakes.any()


@pytest.mark.parametrize("watch", [None, lambda: None])
def test_each_task_runs_once_a_stage_and_no_stage_starts_early(watch):
    assert stages_are_kept(watch)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_runs_threads_after_its_parent_did():
    assert stages_are_kept()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(int(not stages_are_kept())))
        child.start()
    child.join()
    assert child.exitcode == 0


def test_values_come_in_order_and_an_error_reaches_the_caller():
    assert Team(100).map(lambda task: task**2) == [task**2 for task in range(100)]
    with pytest.raises(ZeroDivisionError):
        Team(100).map(lambda task: 1 / (task - 50))


def test_members_may_lead_teams_of_their_own():
    sums = Team(8).map(lambda outer: sum(Team(8).map(lambda inner: 8 * outer + inner)))
    assert sums == [64 * outer + 28 for outer in range(8)]


def test_a_team_follows_numbas_setting_and_a_local_limit():
    usual = numba.get_num_threads()
    with at_most_threads(1):
        assert Team(1000).size == 1
    assert Team(1000).size == usual
    numba.set_num_threads(1)
    try:
        assert Team(1000).size == 1
    finally:
        numba.set_num_threads(usual)
