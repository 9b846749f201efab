"""The HJB equation: the chain's expectation under the best rate, from the last step to the first.

`values` is (2, type, node), and step n lives in `values[n % 2]`. Each row, like each row of `scratch`, has a margin
of `chain.reach[-1]` on both sides, so that a neighbour can be read before it is known to exist.
"""

from typing import NamedTuple

from mfgfl_solvers.pde.chain import AxisMove, Chain, Prices, choice_of, move_of, node_at, prices_of
from mfgfl_solvers.pde.hamiltonian import best_rate, twice_hamiltonian, twice_least_hamiltonian
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, Row, copy_packs, load, row_from, store, where_set
from mfgfl_solvers.runtime.stages import StageBoard, claim_task, finish_task, open_next_stage, task_count
from mfgfl_solvers.runtime.threads import Team


class BackwardArrays(NamedTuple):
    """What a backward pass reads and writes."""

    field: Floats
    exact: bool
    """Whether to take the grid's true minimum, in which case no policy is written."""
    values: Floats
    policy: Floats
    """Step n's goes to `policy[n − first]`, unless there are no steps here."""
    slots: Integers
    saved: Floats
    """The value of step n goes to `saved[slots[n]]`, unless that is negative."""


@kernel(inline=True)
def _look_around(
    move: AxisMove, prices: Prices, running: float, later: Row, stride: int, index: int
) -> tuple[Pack, Pack, Pack]:
    """The value with the costs that no rate changes, and its first and second differences."""
    value = load(later, index)
    down = where_set(move.has_below, index, load(later, index - stride) - value)
    up = where_set(move.has_above, index, load(later, index + stride) - value)
    if running:
        value = value + running * load(move.loss, index)
    if prices.spread or prices.position or prices.gradient:
        away = load(move.position, index) - prices.server
        value = value + (0.5 * prices.spread * away + prices.position) * away
        value = value + prices.gradient * load(move.gradient, index)
    return value, up - down, up + down


@kernel(inline=True)
def _step_tile(chain: Chain, work: BackwardArrays, slot: int, step: int, kind: int, tile: int, scratch: Floats) -> None:
    weights, margin, nodes = chain.strides.size, chain.reach[-1], chain.tile_edges[-1]
    begin, end = chain.tile_edges[tile], chain.tile_edges[tile + 1]
    later, keeps_policy = row_from(work.values[(step + 1) & 1, kind], margin), work.policy.shape[0] > 0
    for axis in range(weights):
        # The nodes that later axes will look at are done here too, so that tiles never wait for each other.
        halo, stride = margin - chain.reach[axis + 1], chain.strides[axis]
        low, high = max(begin - halo, 0), min(end + halo, nodes)
        earlier = row_from(scratch[axis], margin - low) if halo else row_from(work.values[step & 1, kind], margin)
        move, choice = move_of(chain, work.field, step, kind, axis), choice_of(chain, kind, axis)
        prices, running = prices_of(chain, work.field, step, kind, axis), 0.0 if halo else chain.running * chain.dt
        if work.exact:
            for index in range(low, high, PACK_SIZE):
                value, rise, bend = _look_around(move, prices, running, later, stride, index)
                store(earlier, index, value + 0.5 * twice_least_hamiltonian(choice, node_at(move, index), rise, bend))
        else:
            policy = row_from(work.policy[slot, kind, axis], 0)
            for index in range(low, high, PACK_SIZE):
                value, rise, bend = _look_around(move, prices, running, later, stride, index)
                node = node_at(move, index)
                rate = best_rate(choice, node, rise, bend)
                store(earlier, index, value + 0.5 * twice_hamiltonian(choice, node, rise, bend, rate))
                if keeps_policy:
                    store(policy, index, rate)
        later = earlier
    if work.slots[step] >= 0:
        copy_packs(later, row_from(work.saved[work.slots[step], kind], 0), begin, end)


@kernel()
def _step_tasks(
    chain: Chain, work: BackwardArrays, first: int, steps: tuple[int, int], tasks: tuple[int, int], scratch: Floats
) -> None:
    """A task is a tile of a type. Each type goes through all the steps while its tables are in the cache."""
    tiles = chain.tile_edges.size - 1
    for kind in range(tasks[0] // tiles, (tasks[1] + tiles - 1) // tiles):
        for step in range(steps[1] - 1, steps[0] - 1, -1):
            for tile in range(max(tasks[0] - kind * tiles, 0), min(tasks[1] - kind * tiles, tiles)):
                _step_tile(chain, work, step - first, step, kind, tile, scratch)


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
