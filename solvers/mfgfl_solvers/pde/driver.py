"""Threads and tiles, for both directions and both schemes. Nothing else in the passes starts or waits for a thread.

A tile is a run of nodes. A stage on one tile reads only the stage before, so tiles never wait for each other within
a stage. They depend on the lattice alone, and so results are the same on any number of threads.
"""

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from mfgfl_solvers.pde import backward, forward, high_order, monotone
from mfgfl_solvers.pde.added_terms import AddedTerms
from mfgfl_solvers.pde.coefficients import GameArrays
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.layout import game_arrays
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import allow_as_arguments, kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, packed_zeros, whole_packs
from mfgfl_solvers.runtime.stages import StageBoard, claim_task, finish_task, open_next_stage, stop_stages
from mfgfl_solvers.runtime.threads import Team

allow_as_arguments(backward, forward, monotone, high_order)

_TILE_NODES = 2048
_TILE_PLANES = 16
_NODES_A_THREAD = 6000
_MOVES_TO_WAKE_THREADS = 200_000


class Driver:
    def __init__(self, problem: GridProblem) -> None:
        self._scheme = problem.scheme.operators
        self._game = game_arrays(problem)
        self.margin = self._game.margin
        self._tile_edges = _tile_edges(problem.lattice)
        self.tiles = self._tile_edges.size - 1
        self._types = len(problem.shares)
        self._moves_a_stage = problem.lowest_rate.size * problem.lattice.size
        self._team = Team(min(self._types * self.tiles, self._moves_a_stage // _NODES_A_THREAD))
        self._alone = Team(1)
        tile_with_halos = np.diff(self._tile_edges).max() + 4 * self.margin + 2 * PACK_SIZE
        rows = packed_zeros(self._team.size, 2, 2, max(tile_with_halos, high_order.FLOWS_SIZE))
        self._workspaces = [(between, scratch) for between, scratch in rows]

    def backward(self, arrays: backward.BackwardArrays, added: AddedTerms | None, first: int, last: int) -> None:
        """Take the values from stage `last` to `first`."""
        self._run(backward, arrays, added, np.arange(last - 1, first - 1, -1))

    def forward(self, arrays: forward.ForwardArrays, added: AddedTerms | None, first: int, last: int) -> bool:
        """Take the masses from stage `first` to `last`. False if the mean field left the stable range on the way."""
        return self._run(forward, arrays, added, np.arange(first - 1, last))

    def _run(self, direction: ModuleType, arrays: Any, added: AddedTerms | None, stages: Integers) -> bool:
        """Threads take whole types where they can. They share the tiles of the rest, and meet after every stage."""
        team = self._team if stages.size * self._moves_a_stage >= _MOVES_TO_WAKE_THREADS else self._alone

        def run_types(first_type: int, last_type: int, stages_by_meeting: Integers) -> bool:
            if first_type == last_type:
                return True
            cuts = _cuts(first_type, last_type, self.tiles, team.size)
            board = StageBoard(len(stages_by_meeting), team.size)
            work = direction, self._scheme, self._game, arrays, added, stages_by_meeting, cuts, self._tile_edges
            team.run_stages(board, lambda own: _take_stages(*work, board.counters, own, *self._workspaces[own]))
            return not board.was_stopped

        left_over = self._types % team.size if self.tiles > 1 else 0
        whole = 0 if direction.TYPES_INTERACT else self._types - left_over
        return run_types(0, whole, stages[None, :]) and run_types(whole, self._types, stages[:, None])


@kernel()
def _take_stages(
    direction: ModuleType, scheme: ModuleType, game: GameArrays, arrays: Any, added: Any, stages: Integers,
    cuts: Integers, tile_edges: Integers, counters: Integers, member: int, between: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """One thread's work. `stages` is (meeting, stage): the threads meet after each row.

    `between` and `scratch` are two rows each, for the time stepping and for the scheme. This is compiled for each
    direction and scheme that is used, and without the added terms if they are None.
    """
    while True:
        meeting, task = claim_task(counters, member)
        if task < 0:
            return
        for client_type in range(cuts.shape[1]):
            # A type takes all the stages that it may while its tables are in the cache.
            for count in range(stages.shape[1]):
                stage = stages[meeting, count]
                for tile in range(cuts[task, client_type], cuts[task + 1, client_type]):
                    begin = tile_edges[tile]
                    end = tile_edges[tile + 1]
                    direction.take_stage(
                        scheme, game, arrays, added, stage, client_type, tile, begin, end, between, scratch
                    )
        if finish_task(counters):
            if not direction.end_stage(game.constants, arrays, stages[meeting, -1]):
                stop_stages(counters)
            open_next_stage(counters)


def _tile_edges(lattice: Lattice) -> Integers:
    """A power of two of tiles, which threads share evenly."""
    most = min(lattice.size // _TILE_NODES, lattice.shape[0] // _TILE_PLANES)
    tiles = 2 ** max(most.bit_length() - 1, 0)
    return whole_packs(np.arange(tiles + 1) * lattice.size // tiles)


@cache
def _cuts(first_type: int, last_type: int, tiles: int, tasks: int) -> Integers:
    """(task + 1, type): a task has a type's tiles from its own cut to the next."""
    edges = first_type * tiles + np.arange(tasks + 1) * (last_type - first_type) * tiles // tasks
    return np.clip(edges[:, None] - np.arange(last_type) * tiles, 0, tiles)
