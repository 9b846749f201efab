"""Pieces of mfgfl's work, prepared so that only the work itself is timed."""

from collections.abc import Callable

import mfgfl
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.engine import grid_study
from mfgfl.engines.grid.equilibria import equilibria_from
from mfgfl.engines.grid.sizing.first_mesh import first_pilot, one_mesh
from mfgfl.problem.game_scope import client_types
from mfgfl.problem.type_losses import type_losses
from mfgfl.progress import Progress
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.compare import simulations
from mfgfl_solvers.pde.passes import stayed_stable
from mfgfl_solvers.runtime.arrays import Floats
from peers.softmax_training import BATCH, LOCAL_STEPS, SEATS, STEP


def grid_of(game: mfgfl.Game) -> Discretisation:
    study = grid_study(client_types(game), Progress(""))
    return study.grid(one_mesh(study, first_pilot(study)))


class Sweep:
    """The best response to the reference policy's mean field, and the mean field that it produces in turn."""

    def __init__(self, game: mfgfl.Game) -> None:
        grid = grid_of(game)
        steps = game.grid.steps or grid.first_steps()
        while True:
            self.passes = grid.passes(steps)
            self.problem = self.passes.problem
            self.field = self.passes.mean_field(self.passes.reference_policy())
            if stayed_stable(self.field) and stayed_stable(self()):
                return
            steps = grid.whole_steps(1.2 * steps)

    def __call__(self) -> Floats:
        return self.passes.mean_field(self.passes.best_response(self.field))


class ParticleRun:
    """Particles under a game's solved policy."""

    def __init__(self, game: mfgfl.Game, steps: int) -> None:
        self.types, self.steps = client_types(game), steps
        # On one grid, even if the game separates.
        self.feedback = equilibria_from(grid_study(self.types, Progress("")), None, False)[0].trial.feedback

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
