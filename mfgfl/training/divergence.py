"""Telling a run that has blown up from one that is merely poor."""

import math

import numpy as np

from mfgfl.training.trainer import Trainer
from mfgfl_solvers.runtime.arrays import Floats

_EXPLOSION = 1e3


def risk_limit(trainer: Trainer, start: Floats) -> float:
    """A thousand times the losses that are ordinary in this game, in its own units.

    The risk at the start is no yardstick alone, since a run may start at an optimum where it is 0.
    """
    game, population = trainer.game, trainer.population
    reach = population.typical_noise(game.duration).max(axis=0) * math.sqrt(game.duration)
    if population.federation is None:
        reach = reach + 1 + max(np.max(client.gradient_noise) for client in game.client) * math.sqrt(game.duration)
    fault_centres = [getattr(fault.loss, "center", 0.0) for fault in game.fault]
    probes = np.stack(np.broadcast_arrays(start, 0.0, start - reach, start + reach, *fault_centres))
    losses = np.abs(np.column_stack([trainer.scorer.client_risk(probes), trainer.scorer.risk(probes)]))
    return _EXPLOSION * float(losses[np.isfinite(losses)].max(initial=0.0))


def diverged_round(trainer: Trainer, server: Floats, risk: Floats, limit: float) -> int | None:
    """The round from which the risk stayed beyond the limit, if the run ends there. A spike that passes is allowed.

    `risk` is NaN in the rounds that were not scored, and the answer is as if they had been.
    """
    earliest = _first_round_beyond(server, risk, limit)
    if earliest is None or trainer.game.training.score_every == 1:
        return earliest
    return earliest + (_first_round_beyond(server[earliest:], trainer.scorer.risk(server[earliest:]), limit) or 0)


def _first_round_beyond(server: Floats, risk: Floats, limit: float) -> int | None:
    ordinary = np.flatnonzero((np.abs(risk) <= limit) & np.isfinite(server).all(axis=1))
    following = int(ordinary[-1]) + 1 if ordinary.size else 0
    return following if following < risk.size else None
