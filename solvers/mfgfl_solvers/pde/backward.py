"""The HJB equation, from the last step to the first, on one thread or several."""

from typing import Any

from mfgfl_solvers.pde.chain import BackwardArrays, Chain
from mfgfl_solvers.pde.high_order import step_values as high_order_step
from mfgfl_solvers.pde.monotone import step_values as monotone_step
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import copy_packs, row_from
from mfgfl_solvers.runtime.stages import StageBoard, claim_task, finish_task, open_next_stage, task_count
from mfgfl_solvers.runtime.threads import Team


@kernel(inline=True)
def _step_tile(
    chain: Chain, inner: Any, work: BackwardArrays, slot: int, step: int, kind: int, tile: int, scratch: Floats
) -> None:
    if inner is None:  # Numba settles this test of an argument early, and compiles only the scheme in use.
        monotone_step(chain, work, slot, step, kind, tile, scratch)
    else:
        high_order_step(chain, work, slot, step, kind, tile, scratch)
    if work.slots[step] >= 0:
        value = row_from(work.values[(step + work.saved_lead) & (len(work.values) - 1), kind], chain.reach[-1])
        saved = row_from(work.saved[work.slots[step], kind], 0)
        copy_packs(value, saved, chain.tile_edges[tile], chain.tile_edges[tile + 1])


@kernel()
def _step_tasks(
    chain: Chain, work: BackwardArrays, first: int, steps: tuple[int, int], tasks: tuple[int, int], scratch: Floats
) -> None:
    """A task is a tile of a type. Each type goes through all the steps while its tables are in the cache."""
    tiles = chain.tile_edges.size - 1
    for kind in range(tasks[0] // tiles, (tasks[1] + tiles - 1) // tiles):
        for step in range(steps[1] - 1, steps[0] - 1, -1):
            for tile in range(max(tasks[0] - kind * tiles, 0), min(tasks[1] - kind * tiles, tiles)):
                _step_tile(chain, chain.inner, work, step - first, step, kind, tile, scratch)


def backward_steps(
    chain: Chain, work: BackwardArrays, first: int, last: int, scratch: Floats, team: Team | None
) -> None:
    """Take the value from step `last` to `first`.

    Threads take whole types where those go round. They share the tiles of the rest, and meet at every step.
    """
    types, tiles = work.values.shape[1], chain.tile_edges.size - 1
    if team is None:
        _step_tasks(chain, work, first, (first, last), (0, types * tiles), scratch[0])
        return
    whole = types if tiles == 1 else types - types % team.size
    if whole:
        ends = [tiles * (whole * member // team.size) for member in range(team.size + 1)]
        team.each(lambda own: _step_tasks(chain, work, first, (first, last), (ends[own], ends[own + 1]), scratch[own]))
    if whole < types:
        board = StageBoard(last - first, team.size)
        team.run_stages(board, lambda own: _share_steps(chain, work, first, last, whole, board.counters, own, scratch))


@kernel()
def _share_steps(
    chain: Chain, work: BackwardArrays, first: int, last: int, first_type: int, counters: Integers, member: int,
    scratch: Floats,
) -> None:  # fmt: skip
    tiles, parts = chain.tile_edges.size - 1, task_count(counters)
    start, count = first_type * tiles, (work.values.shape[1] - first_type) * tiles
    while True:
        done, part = claim_task(counters, member)
        if part < 0:
            return
        tasks = start + count * part // parts, start + count * (part + 1) // parts
        _step_tasks(chain, work, first, (last - done - 1, last - done), tasks, scratch[member])
        if finish_task(counters):
            open_next_stage(counters)
