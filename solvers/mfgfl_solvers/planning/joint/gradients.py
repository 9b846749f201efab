"""A plan's cost and its gradient: from the normal closure, or from real runs and the adjoint of their steps."""

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohorts
from mfgfl_solvers.federated.round import FederatedProblem, Round
from mfgfl_solvers.models.risk import Risk
from mfgfl_solvers.moments.normal_risk import NormalRisk
from mfgfl_solvers.moments.server import RunClosure, ServerLaw
from mfgfl_solvers.planning.joint.plan import Plan, RunCost, tied
from mfgfl_solvers.planning.simulator import TAPE_BYTES
from mfgfl_solvers.runtime.arrays import Floats, Integers


def by_closure(
    plan: Plan, cost: RunCost, closure: RunClosure, risk: NormalRisk, first_law: ServerLaw, kinds: Integers
) -> tuple[float, Plan]:
    """`kinds` are the types of the closure's clients. Rounds whose tapes would not fit are run a second time."""
    rounds, size = len(plan.steps), first_law.mean.size // 2
    tape_bytes = 16.0 * kinds.size * (size + 1) ** 2 * (closure.clients.motion.round_steps + 3)
    first_taped, laws, tapes = rounds - int(TAPE_BYTES / tape_bytes), [first_law], []
    numbers = [(plan.rates[index][kinds], plan.steps[index], plan.momenta[index]) for index in range(rounds)]
    for index in range(rounds):
        taken = closure.forward(index, laws[-1], *numbers[index], keeps_tape=index >= first_taped)
        laws.append(taken.end)
        tapes += [taken] * (index >= first_taped)
    value, gradient = float(cost.shares @ cost.efforts(plan.rates)), _effort_gradient(plan, cost)
    if not np.isfinite(laws[-1].covariance).all():
        return np.inf, gradient
    adjoint = ServerLaw(*map(np.zeros_like, first_law))
    for index in range(rounds, -1, -1):
        if index < rounds:
            taken = tapes.pop() if tapes else closure.forward(index, laws[index], *numbers[index], keeps_tape=True)
            adjoint, of_rates, gradient.steps[index], gradient.momenta[index] = closure.backward(taken, adjoint)
            np.add.at(gradient.rates[index], kinds, tied(of_rates, plan.rates))
        if weight := cost.risk_weights[index]:
            expansion = risk.expansion(*laws[index].of_weights())
            value += weight * expansion.value
            adjoint.mean[:size] += weight * expansion.gradient
            adjoint.covariance[:size, :size] += weight / 2 * expansion.hessian
    return value, gradient


def by_runs(
    plan: Plan, cost: RunCost, problem: FederatedProblem, risk: Risk, cohorts: Cohorts, paths: Floats, kinds: Integers
) -> Plan:
    """The mean over runs whose servers took the `paths` (round, replica, weight). `kinds` are the clients' types."""
    (model, algorithm, fleet, kicks), rates, replicas = problem, plan.rate_table(kinds), paths.shape[1]
    form = algorithm.client.step_form()
    assert form is not None
    gradient, of_server, of_momentum = _effort_gradient(plan, cost), np.zeros(paths.shape[1:]), 0.0
    momenta = np.diff(paths, axis=0) / plan.steps[:, None, None]
    for index in reversed(range(len(plan.steps))):
        if weight := cost.risk_weights[index + 1]:
            of_server += weight / replicas * risk.gradients(paths[index + 1])
        of_momentum = of_momentum + plan.steps[index] * of_server
        gradient.steps[index] = np.vdot(of_server, momenta[index])
        gradient.momenta[index] = np.vdot(of_momentum, momenta[index - 1]) if index else 0.0

        cohort = cohorts.at(index)
        this_round = Round(problem, problem.first_state(paths[index]), cohort)
        before, tape = this_round.weights.copy(), []
        for batch, directions in this_round.local_steps(rates.in_round(index)):
            tape.append((before, batch, directions))
            before = this_round.weights.copy()
        shares = this_round.close()[1].shares[..., None]
        of_ends = (shares * of_momentum[:, None]).reshape(before.shape)
        adjoint, of_anchor, of_rates = of_ends.copy(), np.zeros(before.shape), np.zeros(before.shape)
        for before, batch, directions in reversed(tape):
            busy = slice(None) if len(directions) == len(before) else cohort.steps.reshape(-1) > batch.step
            of_rates[busy] -= adjoint[busy] * directions
            moved = fleet.step * rates.of(index, batch.clients) * adjoint[busy]
            if kicks:
                adjoint[busy] += kicks.pulled_back(batch, before[busy], adjoint[busy])
            adjoint[busy] -= model.hessian_products(before[busy], moved, batch) + form.proximal * moved
            of_anchor[busy] += form.proximal * moved
        np.add.at(gradient.rates[index], kinds[cohort.members.reshape(-1)], fleet.step * tied(of_rates, plan.rates))
        of_server += (adjoint + of_anchor - of_ends).reshape(*cohort.members.shape, -1).sum(axis=1)
        of_momentum = plan.momenta[index] * of_momentum
    return gradient


def _effort_gradient(plan: Plan, cost: RunCost) -> Plan:
    return Plan(cost.effort_gradient(plan.rates), np.zeros_like(plan.steps), np.zeros_like(plan.momenta))
