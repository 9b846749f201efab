"""Rounds that return to Python at every local step, for losses by formula and for feedback policies.

On a table they draw the same cohorts, batches and noise as the compiled rounds.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.losses import Formula
from mfgfl.training.plan import Plan
from mfgfl.training.schedules import Feedback
from mfgfl_solvers.federated import single_steps
from mfgfl_solvers.federated.aggregation import aggregate
from mfgfl_solvers.federated.local_steps import new_workspace
from mfgfl_solvers.federated.setup import Cohorts, Rates
from mfgfl_solvers.models.model import Model
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, BATCH, HESSIAN_BATCH, draw

_DIFFERENCE_STEP = np.finfo(float).eps ** (1 / 3)


class StepwiseRounds:
    def __init__(self, game: Game, plan: Plan, model: Model | None, rates: Rates, feedback: Feedback | None) -> None:
        self.game, self.plan, self.model, self.rates, self.feedback = game, plan, model, rates, feedback

    def run(self, cohorts: Cohorts, path: Floats, report: Callable[[int], None]) -> int:
        """As `run_rounds`."""
        plan, total = self.plan, np.empty(path.shape[1])
        if self.model and plan.table:
            self._workspace = new_workspace(self.model, plan.table, plan.rule, total.size)
        streams = np.empty(plan.sampling.seats, np.int64)
        for index, (members, steps) in enumerate(zip(cohorts.members, cohorts.steps, strict=True)):
            round_index, server = cohorts.first_round + index, path[index]
            single_steps.cohort_streams(cohorts.seed, round_index, streams)
            models = np.tile(server, (members.size, 1))
            with np.errstate(all="ignore"):  # An overflow is reported as divergence.
                losses = self._losses(members, round_index, server) if plan.rule.q else np.zeros(members.size)
                for step in range(steps.max()):
                    busy = steps > step
                    models[busy] = self._step(members[busy], streams[busy], round_index, step, models[busy], server)
            if not aggregate(
                plan.rule, plan.clients.weights, members, steps, models, losses, server, total, path[index + 1]
            ):
                return index + 1
            report(index + 1)
        return len(cohorts.members)

    def _step(
        self, members: Integers, streams: Integers, round_index: int, step: int, weights: Floats, server: Floats
    ) -> Floats:
        rule, noise = self.plan.rule, self.plan.clients.noise
        clock = round_index * rule.clock_steps + step * rule.clock_steps // self.plan.clients.full_steps[members]

        def derivatives(purpose: int, points: Floats, directions: Floats | None = None) -> Floats:
            return self._derivatives(members, streams, clock, step, purpose, points, directions)

        adapted = weights.copy()
        if rule.inner_step:
            adapted -= rule.inner_step * derivatives(ADAPTATION_BATCH, weights)
        slopes = derivatives(BATCH, adapted)
        if rule.inner_step and not rule.first_order:
            slopes -= rule.inner_step * derivatives(HESSIAN_BATCH, weights, slopes)
        rates = self._multipliers(members, round_index, clock, weights)
        weights -= rule.step * rates * (slopes + rule.proximal * (weights - server))
        if noise.size:
            single_steps.cohort_noise(streams, step, noise[members], weights)
        return weights

    def _multipliers(self, members: Integers, round_index: int, clock: Integers, weights: Floats) -> Floats:
        rates = np.empty(weights.shape)
        if self.feedback is None:
            single_steps.cohort_rates(self.rates, round_index, members, rates)
            return rates
        for moment in np.unique(clock):  # There are several only with epochs.
            now = clock == moment
            rates[now] = self.feedback.rates(int(moment), members[now], weights[now].astype(float))
        if self.rates.fixed.size and not self.feedback.overrules_fixed_rates:
            np.copyto(rates, self.rates.fixed[members], where=~np.isnan(self.rates.fixed[members]))
        return rates

    def _derivatives(
        self,
        members: Integers,
        streams: Integers,
        clock: Integers,
        step: int,
        purpose: int,
        points: Floats,
        directions: Floats | None,
    ) -> Floats:
        plan, out = self.plan, np.empty_like(points)
        if self.model and plan.table:
            single_steps.cohort_derivatives(
                self.model, plan.table, plan.rule, members, self._flipped(members, clock), streams, purpose, step,
                points, directions, out, self._workspace,
            )  # fmt: skip
        spreads = np.zeros(points.shape)
        for client, loss, seats in self._formulas(members, clock):
            at = points[seats].astype(float)
            if directions is not None:
                out[seats] = _hessian_product(loss, at, directions[seats])
                continue
            out[seats], own_noise = loss.gradient_at(at), loss.noise_at(at)
            constant_noise = 0.0 if plan.table else self.game.client[client].gradient_noise
            spreads[seats] = np.hypot(constant_noise, 0.0 if own_noise is None else own_noise)
        if spreads.any():
            # A gradient's error of s / √η gives a step of ηΛ the game's variance, η Λ² s².
            own_streams = np.array([draw(stream, purpose) for stream in streams])
            single_steps.cohort_noise(own_streams, step, spreads / math.sqrt(self.game.training.step), out)
        return out

    def _losses(self, members: Integers, round_index: int, server: Floats) -> Floats:
        plan, losses = self.plan, np.empty(members.size)
        clock = np.full(members.size, round_index * plan.rule.clock_steps)
        if self.model and plan.table:
            flipped = self._flipped(members, clock)
            single_steps.cohort_losses(
                self.model, plan.table, members, flipped, server, losses, self._workspace.scratch
            )
        for client, loss, seats in self._formulas(members, clock):
            losses[seats] = value = loss.value_at(server[None].astype(float))[0]
            if value < 0:
                raise InputError(
                    f"training.q: q-FFL raises each loss to the power q, but that of {plan.names[client]!r} is "
                    f"negative ({value:.3g}) in round {round_index + 1}."
                )
        return losses

    def _flipped(self, members: Integers, clock: Integers) -> Integers:
        return (self.plan.clients.flips_at[members] <= clock).astype(np.int64)

    def _formulas(self, members: Integers, clock: Integers) -> Iterator[tuple[int, Formula, Any]]:
        """Each client that now trains on a formula, with that formula and its seats."""
        losses = {} if self.plan.table else {client: self.game.client[client].loss for client in members.tolist()}
        for client, first_step, fault in self.plan.faults:
            if (clock[members == client] >= first_step).any():
                losses[client] = fault.loss
        for client, loss in losses.items():
            if loss is not None:
                yield client, loss, members == client


def _hessian_product(loss: Formula, points: Floats, directions: Floats) -> Floats:
    """By central differences, since a user's loss comes with no second derivative."""
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    reach = _DIFFERENCE_STEP * (1 + np.linalg.norm(points, axis=1, keepdims=True)) / np.where(lengths > 0, lengths, 1)
    return (loss.gradient_at(points + reach * directions) - loss.gradient_at(points - reach * directions)) / (2 * reach)
