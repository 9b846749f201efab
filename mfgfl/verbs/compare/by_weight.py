"""Particles under a policy that was solved weight by weight."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mfgfl.engines.clock import clock_of
from mfgfl.engines.given_rates import Feedback
from mfgfl.engines.grid.given_policy import feedback_on_lattice
from mfgfl.engines.grid.mesh import MOST_WEIGHTS
from mfgfl.engines.grid.solved_policy import lattice_of, parts_played
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.by_weight import what_couples
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.type_losses import type_losses
from mfgfl.results.feedback import FeedbackEquilibrium, SeparableEquilibrium
from mfgfl.verbs.compare.density import resolves_peaks
from mfgfl.verbs.compare.simulations import Simulation, particle_count, particles
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.simd.packs import packed


def particles_by_weight(
    result: SeparableEquilibrium, types: ClientTypes, feedback: Feedback, wanted: int | None, seed: int
) -> Simulation:
    """Where the particles' game separates too. Each weight has the noise and the steps of a game of its own."""
    played = list(parts_played(result, types))
    steps = [clock_of(types.game, part.steps, 2).simulated_steps for part, _ in played]
    count = particle_count(types, sum(steps) // len(steps), wanted, clouds=len(types.names) * len(feedback))
    runs = []
    for weight, ((part, own), policy) in enumerate(zip(played, feedback, strict=True)):
        own_seed = seed * len(feedback) + weight
        runs.append(particles(own, type_losses(own), policy, steps[weight], count, own_seed, resolves_peaks(part)))

    def paid() -> Floats:
        return np.sum([run.paid() for run in runs if run.paid], axis=0)

    together = _SideBySide(runs, types.motion(math.gcd(*steps)))
    return Simulation(together, together.steps(), count, runs[0].member_shares, paid)


class _SideBySide:
    """Each step of its `motion` is a whole number of every weight's own."""

    def __init__(self, runs: list[Simulation], motion: Motion) -> None:
        self._runs = runs
        self._clouds = [run.cloud for run in runs]
        self.motion = motion

    def steps(self) -> Iterator[int]:
        strided = [islice(run.steps, 0, None, run.cloud.motion.steps // self.motion.steps) for run in self._runs]
        return (step for step, _ in enumerate(zip(*strided, strict=True)))

    @property
    def positions(self) -> Floats:
        return np.vstack([cloud.positions for cloud in self._clouds])

    def field(self) -> Floats:
        return np.hstack([cloud.field() for cloud in self._clouds])


def on_one_lattice(result: FeedbackEquilibrium, feedback: Feedback, game: Game) -> FeedbackPolicy:
    """For particles whose `game` couples the weights."""
    if len(feedback) > MOST_WEIGHTS:
        raise InputError(
            f"Past {MOST_WEIGHTS} weights, particles need a game that separates, and in this one {what_couples(game)}."
        )
    return _JointPolicy(feedback, lattice_of(result))


class _JointPolicy(FeedbackPolicy):
    def __init__(self, feedback: Feedback, lattice: Lattice) -> None:
        self.lattice = lattice
        self._rates_at = feedback_on_lattice(feedback)

    def at(self, time: float) -> Floats:
        return packed(self._rates_at(time, self.lattice))

    def for_interpolation(self, time: float) -> Floats:
        return self.at(time)
