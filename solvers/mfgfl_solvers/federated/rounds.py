"""Whole rounds in compiled code, on one thread or several.

A round can last microseconds, which is less than a thread pool needs to wake. So every thread stays in one
kernel and claims seats from a counter. Whoever finishes a round's last seat aggregates, in the seats' order,
and so the result does not depend on who did what.
"""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np

from mfgfl_solvers.federated.aggregation import aggregate
from mfgfl_solvers.federated.local_steps import Workspace, new_workspace, train_client
from mfgfl_solvers.federated.setup import Clients, Cohorts, Rates, Rule, Table
from mfgfl_solvers.models.model import Model
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.atomics import increase, read, replace
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import seat_stream

# Places among the counters, a cache line apart.
_SEATS_CLAIMED, _SEATS_DONE, _ROUNDS_DONE, _STOP = 0, 16, 32, 48
_CLAIMS_PER_THREAD = 16
# About a tenth of a millisecond, after which a waiting thread gives its core away.
_MOST_SPINS = 200_000
_NAP_SECONDS = 2e-5
_PROGRESS_SECONDS = 0.1


def run_rounds(
    model: Model,
    table: Table,
    clients: Clients,
    rule: Rule,
    rates: Rates,
    cohorts: Cohorts,
    path: Floats,
    threads: int,
    report: Callable[[int], None],
) -> int:
    """Fill the server's `path` from its first row, a row a round. Returns the rounds done, up to an overflow.

    With no `threads` it runs in the caller's, which is quickest for short work but deaf to Ctrl-C.
    """
    seats, size = cohorts.members.shape[1], path.shape[1]
    counters = np.zeros(_STOP + 16, np.int64)
    claim = max(1, seats // (_CLAIMS_PER_THREAD * threads)) if threads > 1 else seats
    shared = (path, np.empty((seats, size), path.dtype), np.zeros(seats), np.empty(size), counters, claim)

    def work() -> None:
        workspace = new_workspace(model, table, rule, size)
        while not _work(model, table, clients, rule, rates, cohorts, workspace, *shared):
            time.sleep(_NAP_SECONDS)

    if not threads:
        work()
        return int(counters[_ROUNDS_DONE])
    with ThreadPoolExecutor(threads) as pool:
        try:
            running = {pool.submit(work) for _ in range(threads)}
            while running:
                finished, running = wait(running, _PROGRESS_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(int(counters[_ROUNDS_DONE]))
        finally:
            counters[_STOP] = 1
    return int(counters[_ROUNDS_DONE])


@kernel()
def _work(
    model: Model,
    table: Table,
    clients: Clients,
    rule: Rule,
    rates: Rates,
    cohorts: Cohorts,
    workspace: Workspace,
    path: Floats,
    models: Floats,
    losses: Floats,
    total: Floats,
    counters: Integers,
    claim: int,
) -> bool:
    """True once the run is over, and False after a long wait for another thread."""
    rounds, seats = cohorts.members.shape
    stop, spins = counters[_STOP:], 0
    while spins < _MOST_SPINS:
        index = read(counters, _ROUNDS_DONE)
        if index == rounds or read(stop, 0):
            return True
        claimed = read(counters, _SEATS_CLAIMED)
        first = claimed - index * seats
        count = min(claim, seats - first)
        if count <= 0 or not replace(counters, _SEATS_CLAIMED, claimed, claimed + count):
            spins += 1
            continue
        members, steps, round_index = cohorts.members[index], cohorts.steps[index], cohorts.first_round + index
        server, spins = path[index], 0
        for seat in range(first, first + count):
            if steps[seat] > 0:
                stream = seat_stream(cohorts.seed, round_index, seat)
                losses[seat] = train_client(
                    model, table, clients, rule, rates, round_index, members[seat], steps[seat], stream,
                    server, models[seat], workspace, stop,
                )  # fmt: skip
        if increase(counters, _SEATS_DONE, count) == (index + 1) * seats:
            if not aggregate(rule, clients.weights, members, steps, models, losses, server, total, path[index + 1]):
                increase(stop, 0, 1)
            increase(counters, _ROUNDS_DONE, 1)
    return False
