"""What particles pay for the density. It is the solved one, since a sample's own estimate would be biased."""

import numpy as np

from mfgfl.engines.grid.crowded import stored_crowding
from mfgfl.engines.grid.fine_tables import unbiased
from mfgfl.engines.grid.solved_policy import lattice_of
from mfgfl.game.game import Game
from mfgfl.problem.interactions import density_costs
from mfgfl.results.equilibrium import GridEquilibrium
from mfgfl_solvers.pde.crowding import Crowding, crowding_of


def crowding_for_particles(result: GridEquilibrium, game: Game) -> Crowding | None:
    """`game` may have other costs than the result's own. They are then taken at the saved times."""
    if (costs := density_costs(game)) is None:
        return None
    lattice = lattice_of(result)
    if game != result.game or (crowding := stored_crowding(result, lattice)) is None:
        masses = result.share @ result.density.reshape(*result.density.shape[:2], -1) * lattice.spacing.prod()
        crowding = crowding_of(costs, lattice, result.time / result.time[-1], np.vstack([masses, masses[-1]]))
    return Crowding(lattice, crowding.times, unbiased(crowding.table, lattice))
