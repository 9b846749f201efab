"""The fast path of `run_round`, for the built-in models. It draws the same rows and noise, and is tested against it.

A round can last microseconds, so the threads stay in one kernel. Whoever finishes a round's last seat closes the
round: in the kernel if the server's rule is a momentum step, and otherwise in Python. Sums go in the seats' order,
so the result does not depend on who did what.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohorts
from mfgfl_solvers.federated.local_steps import Seats, Workspace, new_workspace, train_group
from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.federated.round import FederatedProblem, Fleet, RunState, close_round, fill_shares
from mfgfl_solvers.federated.rules import MomentumForm, RoundWork, StepForm, sum_moves
from mfgfl_solvers.models.batches import Batching, ClientTable
from mfgfl_solvers.models.built_in import Architecture
from mfgfl_solvers.models.predictor import BuiltInPredictor
from mfgfl_solvers.models.table_model import TableModel
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.stages import StageBoard, claim_task, finish_task, open_next_stage, stop_stages, task_count
from mfgfl_solvers.runtime.threads import Team
from mfgfl_solvers.runtime.views import whole

_TASKS_A_THREAD = 16
# Less work than this does not repay starting threads, and a shorter round does not repay sharing it.
_THREADS_FROM_SECONDS = 5e-3
_SHARED_ROUND_FROM_SECONDS = 1e-5
_IN_PYTHON = MomentumForm(np.empty(0), np.empty(0))


class _Buffers(NamedTuple):
    """Arrays are (replica, …), as in `RoundWork`."""

    ends: Floats
    corrections: Floats
    shares: Floats
    move: Floats
    momentum: Floats


def has_compiled_rounds(problem: FederatedProblem) -> bool:
    model = problem.model
    is_built_in = isinstance(model, TableModel) and isinstance(model.predictor, BuiltInPredictor)
    return is_built_in and problem.kicks is None and problem.algorithm.client.step_form() is not None


def run_compiled_rounds(
    problem: FederatedProblem,
    state: RunState,
    cohorts: Cohorts,
    rates: RateTable,
    path: Floats,
    round_seconds: float,
    report: Callable[[int], None],
    observe: Callable[[RoundWork], None] | None = None,
) -> tuple[RunState, int]:
    """Fill `path` (round, replica, weight) after its first row, until every replica has overflowed.

    Returns the last state and the rounds done. `round_seconds` is an estimate, by which threads are chosen.
    """
    model, fleet, (client_rule, server_rule) = problem.model, problem.fleet, problem.algorithm
    assert isinstance(model, TableModel)
    assert isinstance(model.predictor, BuiltInPredictor)
    (rounds, replicas, seats), size, form = cohorts.members.shape, path.shape[2], client_rule.step_form()
    assert form is not None
    closing = (state.of_client_rule is None and observe is None and server_rule.momentum_form()) or _IN_PYTHON
    corrections = client_rule.corrections(state.of_client_rule, cohorts.at(0)) if rounds else None
    has_momentum = closing is not _IN_PYTHON and state.of_server_rule is not None
    buffers = _Buffers(
        np.zeros((replicas, seats, size), path.dtype),
        np.empty((replicas, seats, 0), path.dtype) if corrections is None else corrections.astype(path.dtype),
        np.empty((replicas, seats)),
        np.empty((replicas, size)),
        state.of_server_rule if has_momentum else np.zeros((replicas, size)),
    )
    is_long = rounds * round_seconds >= _THREADS_FROM_SECONDS
    team = Team(replicas * seats, is_long and round_seconds > _SHARED_ROUND_FROM_SECONDS)
    tasks = min(replicas * seats, _TASKS_A_THREAD * team.size) if team.size > 1 else 1
    board, steps = StageBoard(rounds, tasks), (model.predictor.architecture, model.table, model.batching, form)
    workspaces = [new_workspace(*steps, size) for _ in range(team.size)]

    def close(index: int) -> None:
        nonlocal state
        cohort = cohorts.at(index)

        def rate_sums() -> Floats:
            return (fleet.step * cohort.steps[..., None]) * rates.of(cohort.round_index, cohort.members)

        state, work = close_round(problem, state, cohort, buffers.ends, rate_sums)
        path[index + 1] = state.server
        if observe:
            observe(work)
        if corrections is not None and index + 1 < rounds:
            buffers.corrections[:] = client_rule.corrections(state.of_client_rule, cohorts.at(index + 1))
        if not _any_finite(path[index + 1]):
            board.stop()
        open_next_stage(board.counters)

    @np.errstate(all="ignore")
    def work(member: int) -> None:
        own = (workspaces[member], board.counters, tasks * member // team.size)
        while (index := _train(*steps, fleet, rates, cohorts, closing, path, buffers, *own)) >= 0:
            close(index)

    team.run_stages(board, work, (lambda: report(board.stages_done)) if is_long else None)
    return state._replace(server=path[board.stages_done].copy()), board.stages_done


@kernel()
def _train(
    model: Architecture, table: ClientTable, batching: Batching, form: StepForm, fleet: Fleet, rates: RateTable,
    cohorts: Cohorts, closing: MomentumForm, path: Floats, buffers: _Buffers, workspace: Workspace,
    counters: Integers, own_task: int,
) -> int:  # fmt: skip
    """Returns the index of a round that Python must close, or −1 at the end and after a long wait."""
    (_, replicas, seats), tasks = cohorts.members.shape, task_count(counters)
    while True:
        index, task = claim_task(counters, own_task)
        if task < 0:
            return -1
        members, steps, round_index = cohorts.members[index], cohorts.steps[index], cohorts.first_round + index
        own = Seats(
            round_index, whole(members), whole(steps), whole(cohorts.streams[index]), buffers.corrections, buffers.ends
        )
        last, group = replicas * seats * (task + 1) // tasks, len(workspace.weights)
        for first in range(replicas * seats * task // tasks, last, group):
            count = min(group, last - first)
            train_group(model, table, batching, form, fleet, rates, own, first, count, path[index], workspace, counters)
        if finish_task(counters):
            if closing.steps.size == 0:
                return index
            fill_shares(fleet.averaging_weights, members, steps, buffers.shares)
            sum_moves(buffers.shares, buffers.ends, path[index], buffers.move)
            now = min(round_index, closing.steps.size - 1)
            _step_server(closing.steps[now], closing.momenta[now], buffers, path[index], path[index + 1])
            if not _any_finite(path[index + 1]):
                stop_stages(counters)
            open_next_stage(counters)


@kernel()
def _step_server(step: float, beta: float, buffers: _Buffers, server: Floats, out: Floats) -> None:
    for replica in range(len(out)):
        momentum, move, start, end = buffers.momentum[replica], buffers.move[replica], server[replica], out[replica]
        for index in range(end.size):
            momentum[index] = beta * momentum[index] + move[index]
            end[index] = start[index] + step * momentum[index]


@kernel()
def _any_finite(servers: Floats) -> bool:
    for replica in range(len(servers)):
        is_finite = True
        for index in range(servers.shape[1]):
            is_finite &= abs(servers[replica, index]) < math.inf
        if is_finite:
            return True
    return False
