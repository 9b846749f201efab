"""The clients that the schedule engine simulates, and the loss that each trains on at each step.

Clustered clients keep their own rows here, and share only their type's schedule.
"""

from dataclasses import dataclass

import numpy as np

from mfgfl.game.losses import Formula
from mfgfl.problem.client_types import ClientTypes, losses_in_force
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class Spell:
    """A loss that one of the roster trains on from some time on: a formula, or else its rows."""

    seat: int
    time: float
    formula: Formula | None
    gradient_noise: Floats
    flipped: bool = False


class Roster:
    def __init__(self, types: ClientTypes) -> None:
        self.types, self.clients = types, np.concatenate(types.members)
        game, population = types.game, types.population
        seat_of = {client: seat for seat, client in enumerate(self.clients.tolist())}

        def noise(client: int) -> Floats:
            return np.full(len(types.parameters), 0.0 if game.data else game.client[client].gradient_noise)

        self.spells = [
            Spell(seat, 0.0, None if game.data else game.client[client].loss, noise(client))
            for client, seat in seat_of.items()
        ]
        self.spells += [
            Spell(seat_of[client], fault.time, fault.loss, noise(client), bool(fault.labels))
            for client, fault in population.faults
            if client in seat_of
        ]

    def motion(self, steps: int) -> Motion:
        noise, influence = self.types.population.noise[self.clients], self.types.client_influence[self.clients]
        return self.types.motion(steps)._replace(noise_variance=noise**2, influence=influence)

    def spell_of(self, motion: Motion) -> Integers:
        """(step, seat), with a row for the final time too."""
        faults = [(spell.seat, spell.time) for spell in self.spells[self.clients.size :]]
        return losses_in_force(self.clients.size, faults, motion)

    @property
    def formulas(self) -> list[Formula]:
        target = self.types.game.cost.target
        return [formula for formula in (target, *(spell.formula for spell in self.spells)) if formula]

    @property
    def is_noisy(self) -> bool:
        game, population = self.types.game, self.types.population
        return bool(
            population.noise.any()
            or population.start_std.any()
            or (game.data and game.training.batch_rows)
            or any(spell.gradient_noise.any() or getattr(spell.formula, "noise", None) for spell in self.spells)
        )
