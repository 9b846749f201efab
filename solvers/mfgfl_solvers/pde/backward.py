"""The HJB equation, from the last step to the first, on one thread or several."""

from typing import Any

from mfgfl_solvers.pde.added_terms import AddedTerms, add_to_values
from mfgfl_solvers.pde.chain import BackwardArrays, Chain
from mfgfl_solvers.pde.cross_terms import add_cross_to_values
from mfgfl_solvers.pde.high_order import step_values as high_order_step
from mfgfl_solvers.pde.monotone import step_values as monotone_step
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import copy_packs, row_from
from mfgfl_solvers.runtime.stages import NO_BOARD, StageBoard, claim_task, finish_task, open_next_stage, task_count
from mfgfl_solvers.runtime.threads import Team


def backward_steps(
    chain: Chain, work: BackwardArrays, first: int, last: int, scratch: Floats, team: Team | None,
    added: AddedTerms | None = None,
) -> None:  # fmt: skip
    """Take the value from step `last` to `first`.

    Threads take whole types where those go round. They share the tiles of the rest, and meet at every step.
    """

    def step_types(low: int, high: int, counters: Integers, member: int) -> None:
        terms = chain, chain.reach, chain.inner, added
        _step_types(*terms, work, first, last, low, high, counters, member, scratch[member])

    types = work.values.shape[1]
    if team is None:
        step_types(0, types, NO_BOARD, 0)
        return
    whole = types if chain.tile_edges.size == 2 else types - types % team.size
    if whole:
        team.each(lambda own: step_types(whole * own // team.size, whole * (own + 1) // team.size, NO_BOARD, own))
    if whole < types:
        board = StageBoard(last - first, team.size)
        team.run_stages(board, lambda own: step_types(whole, types, board.counters, own))


@kernel()
def _step_types(
    chain: Chain, reach: Any, inner: Any, added: Any, work: BackwardArrays, first: int, last: int, first_type: int,
    last_type: int, counters: Integers, member: int, scratch: Floats,
) -> None:  # fmt: skip
    """A task is a tile of a type. With no board, each type takes all its steps while its tables are in the cache.

    Numba drops the branch of an argument that is None, and so compiles only the scheme in use.
    """
    tiles, is_shared = chain.tile_edges.size - 1, len(counters) > 0
    low, high, earliest, latest = first_type * tiles, last_type * tiles, first, last
    while True:
        if is_shared:
            done, part = claim_task(counters, member)
            if part < 0:
                return
            start, count, parts = first_type * tiles, (last_type - first_type) * tiles, task_count(counters)
            low, high = start + count * part // parts, start + count * (part + 1) // parts
            earliest, latest = last - done - 1, last - done
        for kind in range(low // tiles, (high + tiles - 1) // tiles):
            for step in range(latest - 1, earliest - 1, -1):
                for tile in range(max(low - kind * tiles, 0), min(high - kind * tiles, tiles)):
                    if reach is not None:
                        monotone_step(chain, work, step - first, step, kind, tile, scratch)
                    if inner is not None:
                        high_order_step(chain, work, step - first, step, kind, tile, scratch)
                    if added is not None:
                        begin, end = chain.tile_edges[tile], chain.tile_edges[tile + 1]
                        add_to_values(added, work.values, chain.margin, step, kind, begin, end)
                        add_cross_to_values(chain, chain.noise, added, work.values, step, kind, tile, scratch)
                    if work.slots[step] >= 0:
                        value = work.values[(step + work.saved_lead) & (len(work.values) - 1), kind]
                        saved, edges = row_from(work.saved[work.slots[step], kind], 0), chain.tile_edges
                        copy_packs(row_from(value, chain.margin), saved, edges[tile], edges[tile + 1])
        if not is_shared:
            return
        if finish_task(counters):
            open_next_stage(counters)
