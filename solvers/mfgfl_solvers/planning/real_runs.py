"""The gradient of Σ_t risk_weights_t E L*(w_t) for a run with its cohorts: from real runs, or from their normal law."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.federated.forms import MomentumForm
from mfgfl_solvers.federated.round import FederatedProblem, constants_in_round, run_round
from mfgfl_solvers.federated.rules import RoundState
from mfgfl_solvers.federated.run_state import first_state
from mfgfl_solvers.models.risk import Risk
from mfgfl_solvers.moments.normal_risk import NormalRisk
from mfgfl_solvers.moments.server import RunClosure, ServerLaw
from mfgfl_solvers.planning.plan import Plan, StageGradient, backwards, in_shape_of
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.autodiff import inner_product, tree_map, untraced, value_and_gradient

RoundStart = tuple[Cohort, RoundState]


def gradient_by_runs(
    plan: Plan,
    problem: FederatedProblem,
    kinds: Integers,
    risk: Risk,
    risk_weights: Floats,
    starts: Sequence[RoundStart],
) -> Plan:
    """The gradient, summed over the replicas whose rounds had these `starts`. `kinds` are the clients' types.

    It differentiates `run_round` itself, and so serves any algorithm.
    """
    _, first = starts[0]
    clients = problem.fleet.averaging_weights.size
    # A client's state passes from one of its rounds to the next, and so does its adjoint, the other way.
    of_clients = tree_map(lambda seats: np.zeros((len(seats), clients, seats.shape[2])), first.of_seats)

    def under(constants: dict[str, Any]) -> FederatedProblem:
        return problem._replace(constants={**problem.constants, **{key: [own] for key, own in constants.items()}})

    def pull_back(index: int, start: RoundStart, of_end: RoundState | None) -> StageGradient:
        cohort, before = start

        def later_cost(inputs: tuple[RoundState, Floats, dict[str, Any]]) -> Any:
            state, rates, constants = inputs
            seat_rates = rates[kinds[cohort.members.reshape(-1)]]
            end, _ = run_round(under(constants), state, cohort, lambda batch, weights: seat_rates)
            cost = inner_product(of_end, end)
            if weight := risk_weights[index + 1]:
                cost = cost + weight * np.sum(risk.gradients(untraced(end.server)) * end.server)
            return cost

        if of_end:
            of_end = of_end._replace(of_seats=tree_map(lambda own: _take_lasting(own, cohort), of_clients))
        inputs = before, plan.rates[index], constants_in_round(plan.constants, index)
        of_start, *of_controls = value_and_gradient(later_cost, inputs)[1]
        tree_map(lambda own, of_seats: np.add.at(own, cohort.places, of_seats), of_clients, of_start.of_seats)
        return StageGradient(0.0, of_controls, of_start)

    _, by_round, of_first = backwards(starts, pull_back)
    gradient = _as_plan(by_round, plan)
    if plan.constants:  # A first state may depend on them, as FedAdam's does.
        of_first = of_first._replace(of_seats=tree_map(lambda own: own.sum(axis=1, keepdims=True), of_clients))
        _, of_constants = value_and_gradient(
            lambda constants: inner_product(of_first, first_state(under(constants), first.server)),
            constants_in_round(plan.constants, 0),
        )
        for name, slope in of_constants.items():
            gradient.constants[name][0] += slope
    return gradient


def _take_lasting(of_clients: Floats, cohort: Cohort) -> Floats:
    """The adjoints of the states that this cohort left. What its clients held before was overwritten."""
    of_seats = of_clients[cohort.places] * cohort.lasting_seats[..., None]
    of_clients[cohort.lasting_places] = 0.0
    return of_seats


def cost_by_closure(
    plan: Plan, server: MomentumForm, closure: RunClosure, first_law: ServerLaw, kinds: Integers, risk: NormalRisk,
    risk_weights: Floats,
) -> tuple[float, Plan]:  # fmt: skip
    """The expected cost and its gradient, under the normal law. `kinds` are the types of the closure's clients."""
    size = first_law.mean.size // 2

    def advance(law: ServerLaw, index: int, keeps_tape: bool = False) -> Any:
        return closure.forward(index, law, plan.rates[index][kinds], *server.at(index), keeps_tape)

    def pull_back(index: int, law: ServerLaw, of_end: ServerLaw | None) -> StageGradient:
        taken = advance(law, index, keeps_tape=True)
        of_end = of_end or tree_map(np.zeros_like, law)
        cost = 0.0 if np.isfinite(taken.end.covariance).all() else np.inf
        if not cost and (weight := risk_weights[index + 1]):
            expansion = risk.expansion(*taken.end.of_weights())
            cost = weight * expansion.value
            of_end.mean[:size] += weight * expansion.gradient
            of_end.covariance[:size, :size] += weight / 2 * expansion.hessian
        of_start, by_client, of_step, of_momentum = closure.backward(taken, of_end)
        of_rates = np.zeros(plan.rates.shape[1:])
        np.add.at(of_rates, kinds, in_shape_of(by_client, plan.rates))
        return StageGradient(cost, (of_rates, {"server_step": of_step, "server_momentum": of_momentum}), of_start)

    laws = list(accumulate(range(len(plan.rates) - 1), lambda law, index: advance(law, index).end, initial=first_law))
    cost, by_round, _ = backwards(laws, pull_back)
    if risk_weights[0]:
        cost += risk_weights[0] * risk.expansion(*first_law.of_weights()).value
    return cost, _as_plan(by_round, plan)


def _as_plan(by_round: list[tuple[Floats, dict[str, float]]], plan: Plan) -> Plan:
    """A constant that holds for all rounds gets the sum of their gradients."""
    constants = {}
    for name, values in plan.constants.items():
        slopes = np.array([of_constants[name] for _, of_constants in by_round], float)
        constants[name] = slopes if values.size > 1 else slopes.sum(keepdims=True)
    return Plan(np.array([of_rates for of_rates, _ in by_round]), constants)
