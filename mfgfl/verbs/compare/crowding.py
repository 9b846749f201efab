"""What particles pay for the density. It is the solved one, since a sample's own estimate would be biased."""

import numpy as np

from mfgfl.engines.grid.solved_policy import lattice_of, mean_field_of
from mfgfl.game.game import Game
from mfgfl.problem.interactions import density_costs
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl_solvers.pde.crowding import Crowding, crowding_of, floored_densities, usual_floor
from mfgfl_solvers.pde.interpolation import unbiased


def crowding_for_particles(result: FeedbackEquilibrium, game: Game) -> Crowding | None:
    """`game` may have other costs than the result's own. They are then taken at the saved times."""
    lattice = lattice_of(result)
    if (costs := density_costs(game, result.density_floor or usual_floor(lattice))) is None:
        return None
    if game != result.game or (crowding := mean_field_of(result).crowding) is None:
        assert result.density is not None
        masses = result.share @ result.density.reshape(*result.density.shape[:2], -1) * lattice.spacing.prod()
        densities = floored_densities(np.vstack([masses, masses[-1]]), lattice, costs.floor)
        crowding = crowding_of(costs, lattice, result.time / result.time[-1], densities)
    return Crowding(lattice, crowding.times, unbiased(crowding.table, lattice))
