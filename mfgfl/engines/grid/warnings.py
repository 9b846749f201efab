"""The warnings of a grid solve: each way in which its numbers could look right and be wrong."""

from collections.abc import Iterator

import numpy as np

from mfgfl.engines.grid.history import History
from mfgfl.engines.grid.solving import Trial
from mfgfl.engines.grid.statistics import Estimates, Resolution, allowed_error
from mfgfl.engines.grid.windowing import TOLERATED_GAP, WindowRun
from mfgfl.problem.client_types import ClientTypes
from mfgfl.results.tables import names_and_numbers
from mfgfl.warnings import Code
from mfgfl_solvers.mfg.stability import Stability
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats

EDGE_MASS = 1e-4
# This share of the variance widens a cloud by 2.6%.
_GRID_SHARE = 0.05
_LEAST_CELLS_A_STD = 1.5
_NEGATIVE_MASS = 0.02
_STEP_GAP = 0.03
# So many times the error that is aimed at, when no accuracy is asked for.
_WORTH_A_WARNING = 10
UNREFINABLE = {
    "walls": "the walls are too near. Set wider grid.bounds.",
    "floor": "rounding leaves no more to gain.",
    "iteration": "rounding leaves no more to gain.",
}
# Beside the loss that is at stake, an effort this small leaves the rates at the ends of their box.
_NEGLIGIBLE_EFFORT = 1e-3
_PILING_UP = Code.PILING_UP(
    "cost.effort is 0, or negligible beside this loss, and there is no dynamics.noise. So clients stop dead and pile "
    "up in clouds of no width, which no density resolves. Means and costs hold, but not the spreads. Raise "
    "cost.effort, which is in the loss's units."
)


def is_too_coarse(resolution: Resolution) -> bool:
    share = max(resolution.grid_share.max(), resolution.noise_share.max())
    is_rippled = resolution.negative_mass > _NEGATIVE_MASS
    return bool(share > _GRID_SHARE or resolution.narrowest.min() < _LEAST_CELLS_A_STD or is_rippled)


def setting_warnings(trial: Trial) -> Iterator[str]:
    game = trial.study.types.game
    if game.grid.is_given and game.grid.steps not in (None, trial.steps):
        yield Code.ROUNDED_SETTING(
            f"grid.steps was raised to {trial.steps}, a multiple of the {game.sgd_steps} steps of training."
        )
    if "tolerance" in game.solver.model_fields_set and trial.mesh.tolerance < game.solver.tolerance:
        yield Code.ROUNDED_SETTING(
            f"solver.tolerance was lowered to {trial.mesh.tolerance:.1e}, which grid.accuracy needs."
        )


def accuracy_warnings(trial: Trial, error: Estimates, obstacle: str) -> Iterator[str]:
    accuracy = trial.study.types.game.grid.accuracy
    excess = error.share_of(allowed_error(accuracy, trial.scale))
    in_moments = max(error.final_mean.max(), error.final_std.max())
    reached = f"the estimated error is {error.cost.max():.1e} in cost and {in_moments:.1e} in the final moments"
    if accuracy and not excess <= 1:
        yield Code.ACCURACY_NOT_MET(f"grid.accuracy = {accuracy:g} was not reached: {reached}, and {obstacle}")
    elif not excess <= _WORTH_A_WARNING:
        yield Code.COARSE_GRID(f"The grid is coarse: {reached}. Set grid.accuracy to spend more time on it.")


def stability_warnings(types: ClientTypes, stability: Stability | None, others: list[History]) -> Iterator[str]:
    """`others` are the equilibria that were met on the way."""
    if stability and stability.eigenvalue.real >= 1:
        is_auto = types.game.solver.method == "auto"
        yield Code.UNSTABLE_EQUILIBRIUM(
            f"This equilibrium is unstable: its leading eigenvalue is {stability.eigenvalue.real:.4g}, which is not "
            "below 1, so clients who learn would leave it. "
            + (
                "`solve --all-equilibria` lists the others."
                if is_auto
                else 'solver.method = "auto" seeks a stable one.'
            )
        )
    if others:
        ends = "; ".join(
            f"{names_and_numbers(types.parameters, other.server[-1])} at a mean cost of {types.shares @ other.cost:.5g}"
            for other in others
        )
        yield Code.SEVERAL_EQUILIBRIA(
            f"The game has several equilibria. In the others that were met, the server ends at: {ends}. This is the "
            "least costly of those that are stable, if any is. `solve --all-equilibria` searches for more."
        )


def edge_warnings(types: ClientTypes, lattice: Lattice, edge_mass: Floats) -> Iterator[str]:
    for axis, side in np.argwhere(edge_mass > EDGE_MASS):
        yield Code.MASS_AT_EDGE(
            f"Up to {edge_mass[axis, side]:.2%} of a type's mass reaches the box's edge at "
            f"{types.parameters[axis]} = {(lattice.low, lattice.high)[side][axis]:.4g}, beyond which nothing is "
            "solved. Set wider grid.bounds."
        )


def coarseness_warning(types: ClientTypes, resolution: Resolution) -> str:
    kind, axis = np.unravel_index(resolution.grid_share.argmax(), resolution.grid_share.shape)
    share, fault = resolution.grid_share[kind, axis], f"a cloud is only {resolution.narrowest.min():.2g} cells wide"
    if resolution.negative_mass > _NEGATIVE_MASS:
        fault = f"ripples hold {resolution.negative_mass:.0%} of a cloud's mass"
    elif share > _GRID_SHARE:
        fault = (
            f"its own numerical diffusion makes {share:.0%} of the variance of '{types.names[kind]}' "
            f"in {types.parameters[axis]}"
        )
    elif resolution.noise_share.max() > _GRID_SHARE:
        fault = f"its own numerical diffusion is {resolution.noise_share.max():.0%} of all the noise that a type feels"
    return Code.COARSE_GRID(
        f"The grid is coarse: {fault}. The densities were recomputed in moving windows, but the policy is still "
        "the coarse grid's. Use more grid.points or tighter grid.bounds to check it."
    )


def crowding_warning(is_coarse: bool) -> str:
    fault = (
        "is too coarse for the clouds. Use more grid.points, more dynamics.noise or a wider start.std"
        if is_coarse
        else "leaves out the correlation of the minibatch noise. A larger training.batch or dynamics.noise lessens it"
    )
    return Code.APPROXIMATE_INTERACTION(
        f"The costs of the density, and the policy's answer to them, are those of the fixed grid, which {fault}."
    )


def window_warnings(types: ClientTypes, run: WindowRun) -> Iterator[str]:
    cost, duration, choice = types.game.cost, types.game.duration, np.max(types.highest_rate - types.lowest_rate)
    at_stake = (cost.running * duration + cost.terminal) * np.ptp(run.history.running_loss)
    if choice and cost.effort * choice**2 * duration <= _NEGLIGIBLE_EFFORT * at_stake and not types.noise.all():
        yield _PILING_UP
    elif run.gap and run.gap.relative > TOLERATED_GAP:
        yield Code.COARSE_WINDOW(
            "A cloud has a long tail, a distant part or a peak that is narrow beside its window's cells. Windows of "
            "two sizes differ by "
            f"{run.gap.cost:.1e} in cost and {run.gap.moments:.1e} in a mean or a standard deviation, and the "
            "results may be as far off. Check them with `compare`."
        )


def step_warnings(types: ClientTypes, history: History, continuous_server: Floats) -> Iterator[str]:
    """The policy is optimal in continuous time, and the clients follow it in SGD's steps."""
    covered = np.ptp(history.mean, axis=(0, 1)) + history.std.max(axis=(0, 1))
    gap = np.abs(history.server - continuous_server).max(axis=0)
    if np.any(types.lowest_rate < types.highest_rate) and np.any(
        gap > _STEP_GAP * covered + 1e-9 * np.abs(history.mean).max()
    ):
        yield Code.LONG_STEPS(
            f"SGD's steps are too long or too few for a continuous-time policy: they take the server up to "
            f"{gap.max():.2g} from the grid's own. The costs and densities are SGD's, but the policy is best, and its "
            "exploitability holds, only in continuous time. Use more and smaller local steps, or "
            'solver.engine = "schedule".'
        )
