"""The fast path of `run_round`, for the built-in models. It draws the same rows and noise, and is tested against it.

    w_k ← w_k − ηΛ (g + μ (w_k − w) + c − c_k) + noise;    m ← β m + Σ p_k (w_k − w);    w ← w + s m

g is a batch's gradient at w_k, or under Per-FedAvg (1 − α ∇²L(w_k)) ∇L(w_k − α ∇L(w_k)). A group of seats takes each
local step together.

A round can last microseconds, so the threads stay in one kernel. Whoever finishes a round's last seat closes the
round: in the kernel if the server's rule is a momentum step, and otherwise in Python. Sums go in the seats' order,
so the result does not depend on who did what.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohorts
from mfgfl_solvers.federated.forms import MomentumForm, StepForm, momentum_form, step_form
from mfgfl_solvers.federated.round import FederatedProblem, Fleet, RateTable, Round, Seats
from mfgfl_solvers.federated.rules import RoundWork
from mfgfl_solvers.federated.run_state import RunState
from mfgfl_solvers.models.batches import Batching, ClientTable, RowSets, own_rows, place_batch, row_buffer_size
from mfgfl_solvers.models.predictor import Architecture, BuiltInPredictor, derivatives, new_scratch
from mfgfl_solvers.models.table_model import TableModel
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.loops import use_widest_registers
from mfgfl_solvers.runtime.simd.packs import aligned_zeros
from mfgfl_solvers.runtime.stages import (
    StageBoard,
    claim_task,
    finish_task,
    is_stopped,
    open_next_stage,
    stop_stages,
    task_count,
)
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, BATCH, HESSIAN_BATCH, add_noise
from mfgfl_solvers.runtime.threads import Team
from mfgfl_solvers.runtime.views import flat, whole

_TASKS_A_THREAD = 16
# Less work than this does not repay starting threads, and a shorter round does not repay sharing it.
_THREADS_FROM_SECONDS = 5e-3
_SHARED_ROUND_FROM_SECONDS = 1e-5
# A group's weights and rows stay in the first cache.
_NUMBERS_A_GROUP = 512
_IN_PYTHON = MomentumForm(np.empty(0), np.empty(0))


class _Buffers(NamedTuple):
    """Arrays are (replica, …)."""

    ends: Floats
    """Each seat's weights after its last step."""
    corrections: Floats
    shares: Floats
    move: Floats
    """Σ p_k (w_k − w)"""
    momentum: Floats


class _FlatCohort(NamedTuple):
    """The seats of one round, with the replicas' one after another. Arrays are (seat, …)."""

    round_index: int
    members: Integers
    steps: Integers
    streams: Integers
    corrections: Floats
    ends: Floats
    """These two keep their axes (replica, seat, weight). `corrections` may be empty."""


class _Workspace(NamedTuple):
    """One thread's own. Arrays are (seat in the group, …)."""

    weights: Floats
    rates: Floats
    gradients: Floats
    servers: Floats
    adapted: Floats
    hessian_products: Any
    """None unless the rule needs them, which spares compiling them."""
    sets: RowSets
    scratch: Floats


def has_compiled_rounds(problem: FederatedProblem) -> bool:
    model = problem.model
    is_built_in = isinstance(model, TableModel) and isinstance(model.predictor, BuiltInPredictor)
    return is_built_in and problem.kicks is None and step_form(problem) is not None


def run_compiled_rounds(
    problem: FederatedProblem,
    state: RunState,
    cohorts: Cohorts,
    rates: RateTable,
    path: Floats,
    round_seconds: float,
    report: Callable[[int], None],
    observe: Callable[[RoundWork], None] | None = None,
) -> int:
    """Advance the state and fill `path` (round, replica, weight) after its first row, until every replica overflows.

    Returns the rounds done. `round_seconds` is an estimate, by which threads are chosen.
    """
    model = problem.model
    fleet = problem.fleet
    form = step_form(problem)
    assert isinstance(model, TableModel)
    assert isinstance(model.predictor, BuiltInPredictor)
    assert form is not None
    rounds, replicas, seats = cohorts.members.shape
    size = path.shape[2]
    closing = (observe is None and momentum_form(problem)) or _IN_PYTHON
    has_momentum = closing is not _IN_PYTHON and state.latest.of_server is not None
    buffers = _Buffers(
        ends=np.zeros((replicas, seats, size), path.dtype),
        corrections=np.empty((replicas, seats, size * form.is_corrected), path.dtype),
        shares=np.empty((replicas, seats)),
        move=np.empty((replicas, size)),
        momentum=state.latest.of_server if has_momentum else np.zeros((replicas, size)),
    )
    is_long = rounds * round_seconds >= _THREADS_FROM_SECONDS
    team = Team(replicas * seats, is_long and round_seconds > _SHARED_ROUND_FROM_SECONDS)
    tasks = min(replicas * seats, _TASKS_A_THREAD * team.size) if team.size > 1 else 1
    board = StageBoard(rounds, tasks)
    training = (model.predictor.architecture, model.table, model.batching, form)
    workspaces = [_new_workspace(*training, size) for _ in range(team.size)]

    def opened(index: int) -> Round:
        cohort = cohorts.at(index)
        start = state.before(cohort)
        if form.is_corrected:
            buffers.corrections[:] = start.mean_of_clients - start.of_seats
        return Round(problem, start, cohort)

    this_round = opened(0) if rounds and closing is _IN_PYTHON else None

    def close(index: int) -> None:
        nonlocal this_round
        assert this_round
        cohort = this_round.cohort
        rate_sums = (fleet.step * cohort.steps[..., None]) * rates.of(cohort.round_index, cohort.members)
        end, work = this_round.close(Seats(buffers.ends, this_round.start.of_seats, rate_sums))
        state.keep(cohort, end)
        path[index + 1] = end.server
        if observe:
            observe(work)
        this_round = opened(index + 1) if index + 1 < rounds else None
        if not _any_finite(path[index + 1]):
            board.stop()
        open_next_stage(board.counters)

    @np.errstate(all="ignore")
    def work(member: int) -> None:
        own = (workspaces[member], board.counters, tasks * member // team.size)
        while (index := _train(*training, fleet, rates, cohorts, closing, path, buffers, *own)) >= 0:
            close(index)

    team.run_stages(board, work, (lambda: report(board.stages_done)) if is_long else None)
    state.latest = state.latest._replace(server=path[board.stages_done].copy())
    return board.stages_done


def _new_workspace(
    model: Architecture, table: ClientTable, batching: Batching, form: StepForm, size: int
) -> _Workspace:
    room = row_buffer_size(table, batching)
    group = max(_NUMBERS_A_GROUP // max(size, room), 1)
    weights, rates, gradients, servers, adapted, products = (
        aligned_zeros((group, size), table.features.dtype) for _ in range(6)
    )
    sets = RowSets(*(aligned_zeros((length,), np.int64) for length in (group * room, group, group, group)))
    has_hessian = form.inner_step and not form.first_order
    return _Workspace(
        weights, rates, gradients, servers, adapted, products if has_hessian else None, sets, new_scratch(model)
    )


@kernel()
def _train(
    model: Architecture, table: ClientTable, batching: Batching, form: StepForm, fleet: Fleet, rates: RateTable,
    cohorts: Cohorts, closing: MomentumForm, path: Floats, buffers: _Buffers, workspace: _Workspace,
    counters: Integers, own_task: int,
) -> int:  # fmt: skip
    """Returns the index of a round that Python must close, or −1 at the end and after a long wait."""
    _, replicas, seats = cohorts.members.shape
    every_seat = replicas * seats
    tasks = task_count(counters)
    group = len(workspace.weights)
    while True:
        index, task = claim_task(counters, own_task)
        if task < 0:
            return -1
        members = cohorts.members[index]
        steps = cohorts.steps[index]
        round_index = cohorts.first_round + index
        own = _FlatCohort(
            round_index, whole(members), whole(steps), whole(cohorts.streams[index]), buffers.corrections, buffers.ends
        )
        last = every_seat * (task + 1) // tasks
        for first in range(every_seat * task // tasks, last, group):
            count = min(group, last - first)
            _train_group(
                model, table, batching, form, fleet, rates, own, first, count, path[index], workspace, counters
            )
        if finish_task(counters):
            if closing.steps.size == 0:
                return index
            _fill_shares(fleet.averaging_weights, members, steps, buffers.shares)
            _sum_moves(buffers.shares, buffers.ends, path[index], buffers.move)
            now = min(round_index, closing.steps.size - 1)
            _step_server(closing.steps[now], closing.momenta[now], buffers, path[index], path[index + 1])
            if not _any_finite(path[index + 1]):
                stop_stages(counters)
            open_next_stage(counters)


@kernel(paste=True)
def _train_group(
    model: Architecture, table: ClientTable, batching: Batching, form: StepForm, fleet: Fleet, rates: RateTable,
    seats: _FlatCohort, first: int, count: int, servers: Floats, workspace: _Workspace, counters: Integers,
) -> None:  # fmt: skip
    """Fill the `ends` of `count` seats, from the `first` on. `servers` are (replica, weight)."""
    weights = workspace.weights[:count]
    gradients = workspace.gradients[:count]
    sets = workspace.sets
    scratch = workspace.scratch
    multipliers = rates.values[min(seats.round_index, len(rates.values) - 1)]
    most_steps = 0
    for place in range(count):
        seat = first + place
        server = servers[seat // (seats.members.size // len(servers))]
        _copy(server, weights[place])
        if form.proximal != 0:
            _copy(server, workspace.servers[place])
        _fill_rates(multipliers[rates.columns[seats.members[seat]]], fleet.step, workspace.rates[place])
        most_steps = max(most_steps, seats.steps[seat])

    size = weights.shape[1]
    correction_size = seats.corrections.shape[2]
    corrections = flat(seats.corrections, first * correction_size, count * correction_size)
    for step in range(most_steps + 1):
        for place in range(count):
            seat = first + place
            client = seats.members[seat]
            until_flip = table.flips_at[client] - seats.round_index * fleet.clock_steps
            sets.flipped[place] = until_flip * fleet.full_steps[client] <= step * fleet.clock_steps
            if step == seats.steps[seat]:  # What the group's later steps do to it is dropped.
                _copy(weights[place], flat(seats.ends, seat * size, size))
        if step == most_steps or is_stopped(counters):
            break
        points = weights
        if form.inner_step > 0:
            points = workspace.adapted[:count]
            _place_batches(table, batching, seats, first, count, ADAPTATION_BATCH, step, sets)
            derivatives(model, table, sets, weights, None, gradients, scratch)
            _subtract_multiple(whole(weights), form.inner_step, whole(gradients), whole(points))
        _place_batches(table, batching, seats, first, count, BATCH, step, sets)
        derivatives(model, table, sets, points, None, gradients, scratch)
        if form.inner_step > 0 and not form.first_order:
            _place_batches(table, batching, seats, first, count, HESSIAN_BATCH, step, sets)
            products = workspace.hessian_products
            _subtract_hessian_terms(model, table, sets, weights, form.inner_step, gradients, products, scratch)
        if form.proximal != 0:
            _add_pull(form.proximal, whole(weights), whole(workspace.servers), whole(gradients))
        _descend(whole(weights), whole(workspace.rates), whole(gradients), corrections)
        if fleet.noise.size:
            for seat in range(first, first + count):
                add_noise(seats.streams[seat], step, 1.0, fleet.noise[seats.members[seat]], weights[seat - first])


@kernel(inline=True)
def _place_batches(
    table: ClientTable, batching: Batching, seats: _FlatCohort, first: int, count: int, purpose: int, step: int,
    sets: RowSets,
) -> None:  # fmt: skip
    """A seat that has taken its steps gets no rows."""
    room = sets.rows.size // sets.first.size
    for place in range(count):
        seat = first + place
        start = end = 0
        if step < seats.steps[seat]:
            own = own_rows(table, seats.members[seat])
            buffer = flat(sets.rows, place * room, room)
            start, end = place_batch(own, batching, seats.streams[seat], purpose, step, False, buffer)
        sets.first[place] = place * room + start
        sets.last[place] = place * room + end


@kernel()
def _subtract_hessian_terms(
    model: Architecture, table: ClientTable, sets: RowSets, weights: Floats, inner_step: float, gradients: Floats,
    products: Any, scratch: Floats,
) -> None:  # fmt: skip
    if products is not None:
        derivatives(model, table, sets, weights, gradients, products[: len(gradients)], scratch)
        _subtract_multiple(whole(gradients), inner_step, whole(products), whole(gradients))


@kernel()
def _fill_rates(multipliers: Floats, step: float, out: Floats) -> None:
    if multipliers.size == 1:
        out[:] = step * multipliers[0]
    else:
        for index in range(out.size):
            out[index] = step * multipliers[index]


@kernel()
def _copy(source: Floats, out: Floats) -> None:
    for index in range(out.size):
        out[index] = source[index]


@kernel()
def _subtract_multiple(start: Floats, factor: float, direction: Floats, out: Floats) -> None:
    rounded = out.dtype.type(factor)
    for index in range(out.size):
        out[index] = start[index] - rounded * direction[index]


@kernel()
def _add_pull(proximal: float, weights: Floats, servers: Floats, gradients: Floats) -> None:
    use_widest_registers()
    rounded = weights.dtype.type(proximal)
    for index in range(weights.size):
        gradients[index] += rounded * (weights[index] - servers[index])


@kernel()
def _descend(weights: Floats, rates: Floats, gradients: Floats, corrections: Floats) -> None:
    use_widest_registers()
    if corrections.size:
        for index in range(weights.size):
            weights[index] -= rates[index] * (gradients[index] + corrections[index])
    else:
        for index in range(weights.size):
            weights[index] -= rates[index] * gradients[index]


@kernel()
def _fill_shares(averaging_weights: Floats, members: Integers, steps: Integers, out: Floats) -> None:
    for replica in range(len(out)):
        total = 0.0
        for seat in range(out.shape[1]):
            out[replica, seat] = averaging_weights[members[replica, seat]] if steps[replica, seat] > 0 else 0.0
            total += out[replica, seat]
        if total > 0:
            for seat in range(out.shape[1]):
                out[replica, seat] /= total


@kernel(reorder=True)
def _sum_moves(shares: Floats, ends: Floats, server: Floats, out: Floats) -> None:
    whole(out)[:] = 0.0
    for replica in range(len(out)):
        for seat in range(shares.shape[1]):
            share = shares[replica, seat]
            if share != 0:
                for index in range(out.shape[1]):
                    out[replica, index] += share * (ends[replica, seat, index] - server[replica, index])


@kernel()
def _step_server(step: float, beta: float, buffers: _Buffers, server: Floats, out: Floats) -> None:
    for replica in range(len(out)):
        momentum = buffers.momentum[replica]
        for index in range(momentum.size):
            momentum[index] = beta * momentum[index] + buffers.move[replica, index]
            out[replica, index] = server[replica, index] + step * momentum[index]


@kernel()
def _any_finite(servers: Floats) -> bool:
    for replica in range(len(servers)):
        is_finite = True
        for index in range(servers.shape[1]):
            is_finite &= abs(servers[replica, index]) < math.inf
        if is_finite:
            return True
    return False
