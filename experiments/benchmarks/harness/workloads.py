"""Pieces of mfgfl's work, prepared so that only the work itself is timed."""

from collections.abc import Callable

import mfgfl
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.sizing.automatic import choose_lattice
from mfgfl.engines.grid.solved_policy import solved_feedback
from mfgfl.problem.client_types import type_losses
from mfgfl.problem.game_scope import client_types
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.compare import simulations
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.pde.schemes import scheme_named
from mfgfl_solvers.runtime.arrays import Floats
from peers.softmax_training import BATCH, LOCAL_STEPS, SEATS, STEP


def grid_of(game: mfgfl.Game) -> Discretisation:
    types = client_types(game)
    losses = type_losses(types)
    return Discretisation(types, losses, choose_lattice(types, losses, None)[0], scheme_named(game.grid.scheme))


class Sweep:
    """The best response to the reference policy's mean field, and the mean field that it produces in turn."""

    def __init__(self, game: mfgfl.Game) -> None:
        grid = grid_of(game)
        grid.run(self._try, game.grid.steps or grid.automatic_steps(), game.grid.steps is None, keeps_policy=True)

    def _try(self, passes: Passes) -> None:
        self.passes, self.problem = passes, passes.problem
        self.field = passes.mean_field(passes.reference_policy())
        self()

    def __call__(self) -> Floats:
        return self.passes.mean_field(self.passes.best_response(self.field))


class ParticleRun:
    """Particles under a game's solved policy."""

    def __init__(self, game: mfgfl.Game, steps: int) -> None:
        self.types, self.steps = client_types(game), steps
        self.feedback = solved_feedback(mfgfl.solve(game), self.types)

    def of(self, count: int) -> Callable[[], Floats]:
        """A run of `count` a type, which returns their final positions (weight, type · count)."""
        losses = type_losses(self.types)

        def run() -> Floats:
            simulation = simulations.particles(self.types, losses, self.feedback, self.steps, count, 0, is_wide=True)
            for _ in simulation.steps:
                pass
            return simulation.cloud.positions

        return run


def with_types(game: mfgfl.Game, count: int) -> mfgfl.Game:
    """The game's own types in turn, until there are `count`."""
    clients = [game.client[index % len(game.client)].given() | {"name": f"type {index}"} for index in range(count)]
    return game.updated({"client": clients})


def softmax_trainer(rounds: int, precision: str, algorithm: str = "fedavg") -> Trainer:
    training = {"rounds": rounds, "local_steps": LOCAL_STEPS, "batch": BATCH, "step": STEP, "fraction": SEATS / 30}
    game = mfgfl.load_game(
        "synthetic", {"data.test": None, "training": training | {"precision": precision, "algorithm": algorithm}}
    )
    return Trainer(game)
