"""A sweep in vectorised NumPy. It stores the whole policy, in memory that it keeps between calls."""

from collections.abc import Callable

import numpy as np

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats
from peers.chain import ArrayChain, tables_of


def numpy_sweep(problem: GridProblem, field: Floats) -> Callable[[], Floats]:
    chain, steps = ArrayChain(problem, tables_of(problem), np, _shifted), problem.motion.steps
    policy = np.empty((steps, len(chain.axes), *chain.tables.loss.shape))

    def sweep() -> Floats:
        value, mass = chain.terminal_value(), chain.tables.start_mass
        for step in reversed(range(steps)):
            value, rates = chain.backward(value, field[step], field[0, SERVER])
            np.stack(rates, out=policy[step])
        produced = [chain.field_of(mass)]
        for rates in policy:
            mass = chain.forward(mass, rates, produced[-1], produced[0][SERVER])
            produced.append(chain.field_of(mass))
        return np.array(produced)

    return sweep


def _shifted(values: Floats, offset: int) -> Floats:
    zeros = np.zeros((len(values), abs(offset)))
    return np.concatenate([values[:, offset:], zeros] if offset > 0 else [zeros, values[:, :offset]], axis=1)
