"""What lasts from round to round. All clients' states lie here, so that a round handles only its cohort's."""

from typing import Any

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.federated.round import FederatedProblem, constants_in_round
from mfgfl_solvers.federated.rule_calls import RuleError, guarded_call
from mfgfl_solvers.federated.rules import RoundState, with_constants
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.autodiff import tree_map


def first_state(problem: FederatedProblem, server: Floats) -> RoundState:
    """Every client starts with the same state, so it has one seat for all."""
    constants = constants_in_round(problem.constants, 0)
    client_rule = with_constants(problem.algorithm.client, constants)
    server_rule = with_constants(problem.algorithm.server, constants)
    one_seat = np.zeros((len(server), 1, 1), server.dtype)

    def by_replica(state: Any) -> Floats:
        if np.ndim(state) > 1 and np.shape(state)[:-1] != one_seat.shape[:-1]:
            raise RuleError(
                f"{type(client_rule).__name__}.init returned a state of shape {np.shape(state)}, and should return "
                f"numbers, or arrays by (replica, 1, any length) with {len(server)} replicas"
            )
        return one_seat + state

    of_client = tree_map(by_replica, guarded_call(client_rule, "init", server[:, None]))
    return RoundState(server, guarded_call(server_rule, "init", server), of_client, of_client)


class RunState:
    def __init__(self, problem: FederatedProblem, server: Floats) -> None:
        self.latest = first_state(problem, server)
        clients = problem.fleet.averaging_weights.size
        self._of_clients = tree_map(lambda state: np.repeat(state, clients, axis=1), self.latest.of_seats)

    def before(self, cohort: Cohort) -> RoundState:
        return self.latest._replace(of_seats=tree_map(lambda states: states[cohort.places], self._of_clients))

    def keep(self, cohort: Cohort, end: RoundState) -> None:
        def put(states: Floats, of_seats: Floats) -> None:
            states[cohort.lasting_places] = of_seats[cohort.lasting_seats]

        tree_map(put, self._of_clients, end.of_seats)
        self.latest = end
