"""What one of finitely many players gains by leaving a policy that the others keep.

Each replica is a whole federation with one deviator. Its rate is the given one plus a sum of a few features, whose
coefficients are fitted on one draw, scaled on a second, and scored on others. Runs that are compared share their noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.federated.round import RateFunction
from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.particles.copied_run import ClientCost, CopiedRun, PathCosts
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.streams import draw

_SHAPES = 4
_SCORING_DRAWS = 3
# Root mean squares of a change of rate, as shares of the bounds' range.
_NUDGE = 1e-6
_TRIAL = 1e-2
_STEP_PARTS = (1.0, 0.5, 0.2, 0.05)
MOST_RUNS = 3 * _SHAPES + 5 + len(_STEP_PARTS) + 2 * _SCORING_DRAWS


@dataclass(frozen=True)
class Players:
    clients: CopiedClients
    """With the copies apart."""
    cost: ClientCost
    start: Callable[[int], Floats]
    """From a seed, the weights (weight, replica · seat)."""
    given: RateFunction
    response: RateFunction
    """The best response among infinitely many players."""
    deviators: Integers
    kinds: Integers
    """(replica,): the deviator's seat and its type. The two replicas of a mirrored pair have the same."""
    lowest: Floats
    highest: Floats
    """(type, weight or 1)"""
    has_feedback: bool
    """If not, a rate may depend on time alone."""

    @property
    def feature_count(self) -> int:
        return 1 + _SHAPES * len(self._time_factors(0))

    def paid(self, coefficients: Floats, seed: int, gram: Floats | None = None) -> Floats:
        """(replica,): the deviator's cost. `gram` (type, feature, feature) gains the features' mean products."""
        places = np.arange(self.kinds.size) * self.clients.places.shape[1] + self.deviators
        costs = PathCosts(self.cost, self.clients, places)
        lowest, highest = self.lowest[self.kinds], self.highest[self.kinds]

        def rates(batch: Batch, weights: Floats) -> Floats:
            chosen = self.given(batch, weights) + np.zeros(weights.shape)
            if coefficients.any() or gram is not None:
                given = chosen[places]
                features = self._features(batch.part(places).exact(), weights, places, given)
                features[1:] *= (lowest < given) & (given < highest)
                change = np.einsum("rf,frw->rw", coefficients[self.kinds], features)
                chosen[places] = np.clip(given + change, lowest, highest)
                if gram is not None:
                    products = np.einsum("frw,grw->rfg", features, features, optimize=True)
                    gram[:] += self.by_type(products) / (self.clients.motion.steps * features.shape[2])
            costs.add_step(batch, weights, chosen)
            return chosen

        run = CopiedRun(self.clients, self.start(seed), rates, seed)
        for _ in run.steps():
            pass
        return costs.total(run.positions.T)

    def by_type(self, by_replica: Floats) -> Floats:
        """Means. Replicas are in order of type."""
        return (np.add.reduceat(by_replica, self._firsts).T / np.bincount(self.kinds)).T

    @cached_property
    def _firsts(self) -> Integers:
        return np.searchsorted(self.kinds, np.arange(len(self.lowest)))

    def _time_factors(self, step: int) -> list[float]:
        motion = self.clients.motion
        in_round = [1 - step % motion.round_steps / motion.round_steps] * (motion.round_steps < motion.steps)
        return [1.0, 1 - step / motion.steps, *in_round]

    def _features(self, batch: Batch, weights: Floats, places: Integers, given: Floats) -> Floats:
        """(feature, replica, weight). A best rate is linear in ∇L · ∇v, so each is ∇L times a change of ∇v."""
        own = weights[places]
        server = self.clients.average(weights)
        usual = server.mean(axis=0, keepdims=True)
        gradient = self.clients.problem.model.gradients(own, batch)
        slopes = self.cost.risk.gradients(usual), own - usual, server - usual
        shapes = np.array([np.ones(own.shape), *(gradient * slope for slope in slopes)])
        factors = self._time_factors(int(batch.clock[0]))
        features = np.concatenate([[self.response(batch, own) - given], *(factor * shapes for factor in factors)])
        if self.lowest.shape[1] < features.shape[2]:
            features[:] = features.mean(axis=2, keepdims=True)
        return features if self.has_feedback else self.by_type(features.swapaxes(0, 1))[self.kinds].swapaxes(0, 1)


def deviation_gains(players: Players, seed: int, advance: Callable[[], None]) -> tuple[Floats, Floats]:
    """By type, the gain of the best deviation found, and its standard error. `advance` is called after each run."""
    none = np.zeros((len(players.lowest), players.feature_count))

    def paid(coefficients: Floats, purpose: int, gram: Floats | None = None) -> Floats:
        costs = players.paid(coefficients, draw(seed, purpose), gram)
        advance()
        return costs

    step = _newton_step(players, none, paid)
    responding = none + np.eye(1, players.feature_count)
    candidates = np.array([responding, *(part * step for part in _STEP_PARTS)])
    costs = np.array([players.by_type(paid(candidate, 1)) for candidate in candidates])
    best = candidates[np.nan_to_num(costs, nan=np.inf).argmin(axis=0), np.arange(len(none))]
    gains = np.array([paid(none, 2 + index) - paid(best, 2 + index) for index in range(_SCORING_DRAWS)])
    pairs = gains.reshape(_SCORING_DRAWS, -1, 2).mean(axis=2)
    samples = [pairs[:, players.kinds[::2] == kind].ravel() for kind in range(len(none))]
    return np.array([own.mean() for own in samples]), np.array([own.std(ddof=1) / own.size**0.5 for own in samples])


def _newton_step(players: Players, none: Floats, paid: Callable[..., Floats]) -> Floats:
    """Along the direction that would be Newton's if effort were the only curvature, to the minimum of a parabola."""
    gram = np.zeros((*none.shape, none.shape[1]))
    reach = (players.highest - players.lowest).max(axis=1)
    base = paid(none, 0, gram)
    sizes = np.sqrt(np.einsum("kff->kf", gram))
    units = np.divide(reach[:, None], sizes, out=np.zeros(sizes.shape), where=sizes > 1e-12 * reach[:, None])

    def change(coefficients: Floats) -> Floats:
        return players.by_type(paid(units * coefficients, 0) - base)

    slopes = np.column_stack([change(_NUDGE * row) / _NUDGE for row in np.eye(none.shape[1])])
    metric = np.nan_to_num(gram * units[:, None] * units[..., None]) / np.where(reach, reach, 1)[:, None, None] ** 2
    direction = -np.einsum("kfg,kg->kf", np.linalg.pinv(metric, 1e-4, hermitian=True), np.nan_to_num(slopes))
    direction /= np.sqrt(np.einsum("kf,kfg,kg->k", direction, metric, direction)).clip(1e-300)[:, None]
    fall = -np.vecdot(slopes, direction)
    curvature = 2 * (change(_TRIAL * direction) + _TRIAL * fall) / _TRIAL**2
    length = np.divide(fall, curvature, out=np.ones(fall.size), where=curvature > fall)
    return np.nan_to_num(units * direction * length[:, None])
