"""The rules that the compiled rounds and the normal closure know, as the few numbers that describe them.

A rule is known by its exact class. A subclass may override anything, and so always runs in NumPy.
"""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavgm import ServerMomentum
from mfgfl_solvers.federated.algorithms.fedprox import ProximalSgd
from mfgfl_solvers.federated.algorithms.perfedavg import AdaptedSgd
from mfgfl_solvers.federated.algorithms.scaffold import CorrectedSgd
from mfgfl_solvers.federated.round import FederatedProblem, constants_in_round
from mfgfl_solvers.federated.rules import Aggregator, ClientRule, ServerRule, ServerStep, constants_of, with_constants
from mfgfl_solvers.runtime.arrays import Floats


class StepForm(NamedTuple):
    """A local step of SGD. A zero switches its part off."""

    proximal: float = 0.0
    inner_step: float = 0.0
    first_order: bool = False
    is_corrected: bool = False
    """By SCAFFOLD's c − c_k."""


class MomentumForm(NamedTuple):
    """A server that takes the mean move Δ, and then sets m ← β m + Δ and w ← w + s m.

    Both arrays are by round, and their last entries hold from then on.
    """

    steps: Floats
    momenta: Floats

    def at(self, round_index: int) -> tuple[float, float]:
        index = min(round_index, self.steps.size - 1)
        return self.steps[index], self.momenta[index]


AVERAGING = MomentumForm(np.ones(1), np.zeros(1))


def momentum_step(weights: Floats, momentum: Floats, update: Floats, step: float, beta: float) -> tuple[Floats, Floats]:
    """The server's w and m after a round whose mean move is `update`, by FedAvgM's own rule."""
    direction, momentum = ServerMomentum(beta).direction(ServerStep(update, weights, 0), momentum)
    return weights + step * direction, momentum


def step_form(problem: FederatedProblem) -> StepForm | None:
    rule = problem.algorithm.client
    if type(rule) not in (ClientRule, ProximalSgd, AdaptedSgd, CorrectedSgd):
        return None
    constants = constants_of(with_constants(rule, constants_in_round(problem.constants, 0)))
    return StepForm(**constants, is_corrected=type(rule) is CorrectedSgd)


def momentum_form(problem: FederatedProblem) -> MomentumForm | None:
    """None unless it describes all that happens after the local steps."""
    rule = problem.algorithm.server
    steps = step_form(problem)
    if steps is None or steps.is_corrected or type(problem.algorithm.aggregator) is not Aggregator:
        return None
    if type(rule) is ServerRule:
        momenta = [0.0]
    elif type(rule) is ServerMomentum:
        momenta = problem.constants.get("server_momentum", [rule.server_momentum])
    else:
        return None
    return MomentumForm(*np.array(np.broadcast_arrays(problem.constants["server_step"], momenta), float))
