"""Particles under a grid's policy, which was solved for all weights at once or for one at a time."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mfgfl.engines.clock import simulated_steps
from mfgfl.engines.given_rates import Feedback
from mfgfl.engines.grid.given_policy import feedback_on_lattice
from mfgfl.engines.grid.mesh import MOST_WEIGHTS
from mfgfl.engines.grid.solved_policy import lattice_of, mean_field_of, parts_played
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.by_weight import separates, what_couples
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.interactions import density_costs
from mfgfl.problem.type_losses import type_losses
from mfgfl.results.feedback import FeedbackEquilibrium, GridEquilibrium, SeparableEquilibrium
from mfgfl.verbs.compare.simulations import Simulation, particle_count, particles
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.pde.crowding import Crowding, crowding_of, floored_densities, usual_floor
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.interpolation import unbiased
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.simd.packs import packed

# The mass of a normal's middle cell, if its standard deviation is 1.5 cells.
_RESOLVED_PEAK = 0.26


def feedback_particles(
    result: FeedbackEquilibrium, types: ClientTypes, feedback: Feedback, wanted: int | None, seed: int
) -> Simulation:
    """They follow the game of `types`, which need not be the result's own."""
    if isinstance(result, SeparableEquilibrium) and separates(types):
        return _particles_by_weight(result, types, feedback, wanted, seed)
    if len(feedback) > MOST_WEIGHTS:
        raise InputError(
            f"Past {MOST_WEIGHTS} weights, particles need a game that separates, and in this one "
            f"{what_couples(types.game)}."
        )
    policy = feedback[0] if isinstance(result, GridEquilibrium) else _JointPolicy(feedback, lattice_of(result))
    steps = simulated_steps(types.game, result.steps)
    count = particle_count(types, steps, wanted)
    crowding = _crowding(result, types.game)
    return particles(types, type_losses(types), policy, steps, count, seed, _resolves_peaks(result), crowding)


def _particles_by_weight(
    result: SeparableEquilibrium, types: ClientTypes, feedback: Feedback, wanted: int | None, seed: int
) -> Simulation:
    """Where the particles' game separates too. Each weight has the noise and the steps of a game of its own."""
    played = parts_played(result, types)
    steps = [simulated_steps(types.game, part.steps) for part, _ in played]
    count = particle_count(types, sum(steps) // len(steps), wanted, clouds=len(types.names) * len(feedback))
    runs = []
    for weight, ((part, own), policy) in enumerate(zip(played, feedback, strict=True)):
        own_seed = seed * len(feedback) + weight
        runs.append(particles(own, type_losses(own), policy, steps[weight], count, own_seed, _resolves_peaks(part)))

    def paid() -> Floats:
        return np.sum([run.paid() for run in runs if run.paid], axis=0)

    together = _SideBySide(runs, types.motion(math.gcd(*steps)))
    return Simulation(together, together.steps(), count, runs[0].member_shares, paid)


class _SideBySide:
    """Each step of its `motion` is a whole number of every weight's own."""

    def __init__(self, runs: list[Simulation], motion: Motion) -> None:
        self._runs = runs
        self.motion = motion

    def steps(self) -> Iterator[int]:
        strided = [islice(run.steps, 0, None, run.cloud.motion.steps // self.motion.steps) for run in self._runs]
        return (step for step, _ in enumerate(zip(*strided, strict=True)))

    @property
    def positions(self) -> Floats:
        return np.vstack([run.cloud.positions for run in self._runs])

    def field(self) -> Floats:
        return np.hstack([run.cloud.field() for run in self._runs])


class _JointPolicy(FeedbackPolicy):
    """The weights' own policies on one lattice, for particles whose game couples the weights."""

    def __init__(self, feedback: Feedback, lattice: Lattice) -> None:
        self.lattice = lattice
        self._rates_at = feedback_on_lattice(feedback)

    def at(self, time: float) -> Floats:
        return packed(self._rates_at(time, self.lattice))

    def for_interpolation(self, time: float) -> Floats:
        return self.at(time)


def _resolves_peaks(result: FeedbackEquilibrium) -> bool:
    """Whether the fixed grid resolves every peak."""
    peaks = result.marginal_mass.max(axis=3) / result.marginal_spacing
    return bool(np.all(peaks * lattice_of(result).spacing < _RESOLVED_PEAK))


def _crowding(result: FeedbackEquilibrium, game: Game) -> Crowding | None:
    """What particles pay for the density. It is the solved one, since a sample's own estimate would be biased.

    `game` may have other costs than the result's own. They are then taken at the saved times.
    """
    lattice = lattice_of(result)
    if (costs := density_costs(game, result.density_floor or usual_floor(lattice))) is None:
        return None
    if game != result.game or (crowding := mean_field_of(result).crowding) is None:
        assert result.density is not None
        masses = result.share @ result.density.reshape(*result.density.shape[:2], -1) * lattice.spacing.prod()
        densities = floored_densities(np.vstack([masses, masses[-1]]), lattice, costs.floor)
        crowding = crowding_of(costs, lattice, result.time / result.time[-1], densities)
    return Crowding(lattice, crowding.times, unbiased(crowding.table, lattice))
