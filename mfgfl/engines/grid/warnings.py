"""The warnings of a grid solve: each way in which its numbers could look right and be wrong."""

from collections.abc import Iterator

import numpy as np

from mfgfl.engines.grid.history import History
from mfgfl.engines.grid.observing import WindowRun
from mfgfl.engines.grid.solving import Trial
from mfgfl.problem.client_types import ClientTypes
from mfgfl.results.tables import names_and_numbers
from mfgfl.warnings import Code
from mfgfl_solvers.mfg.estimates import Estimates
from mfgfl_solvers.mfg.stability import Stability
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.runtime.arrays import Floats

EDGE_MASS = 1e-4
_STEP_GAP = 0.03
_TOLERATED_WINDOW_GAP = 0.01
# So many times the error that is aimed at, when no accuracy is asked for.
_WORTH_A_WARNING = 10
# Beside the loss that is at stake, an effort this small leaves the rates at the ends of their box.
_NEGLIGIBLE_EFFORT = 1e-3
_PILING_UP = Code.PILING_UP(
    "cost.effort is 0, or negligible beside this loss, and there is no dynamics.noise. So clients stop dead and pile "
    "up in clouds of no width, which no density resolves. Means and costs hold, but not the spreads. Raise "
    "cost.effort, which is in the loss's units."
)


def trial_warnings(trial: Trial, run: WindowRun | None, error: Estimates | None, obstacle: str) -> Iterator[str]:
    """`error` is that of a chosen grid, and `obstacle` is what kept it from being lower."""
    yield from _setting_warnings(trial)
    yield from _edge_warnings(trial, np.maximum(trial.resolution.edge_mass, run.outside_mass if run else 0.0))
    if run:
        yield from _window_warnings(trial.types, run)
        if trial.flow.crowd:
            yield _crowding_warning(bool(trial.coarseness))
        if trial.game.dynamics.aggregation == "rounds":
            yield from _step_warnings(trial, run.history)
        elif not error and (fault := trial.coarseness):
            yield Code.COARSE_GRID(
                f"The grid is coarse: {fault}. The densities were recomputed in moving windows, but the policy is "
                "still the coarse grid's. Use more grid.points or tighter grid.bounds to check it."
            )
    if error:
        yield from _accuracy_warnings(trial, error, obstacle)


def _setting_warnings(trial: Trial) -> Iterator[str]:
    game = trial.game
    if game.grid.is_given and game.grid.steps not in (None, trial.steps):
        yield Code.ROUNDED_SETTING(
            f"grid.steps was raised to {trial.steps}, a multiple of the {game.sgd_steps} steps of training."
        )
    if "tolerance" in game.solver.model_fields_set and trial.mesh.tolerance < game.solver.tolerance:
        yield Code.ROUNDED_SETTING(
            f"solver.tolerance was lowered to {trial.mesh.tolerance:.1e}, which grid.accuracy needs."
        )


def _accuracy_warnings(trial: Trial, error: Estimates, obstacle: str) -> Iterator[str]:
    accuracy = trial.game.grid.accuracy
    excess = error.share_of(trial.allowed_error)
    in_moments = max(error.final_mean.max(), error.final_std.max())
    reached = f"the estimated error is {error.cost.max():.1e} in cost and {in_moments:.1e} in the final moments"
    if accuracy and not excess <= 1:
        if trial.study.cost_share < 1:
            reached += f", where this weight's cost may take {trial.allowed_error.cost:.1e}"
        yield Code.ACCURACY_NOT_MET(f"grid.accuracy = {accuracy:g} was not reached: {reached}, and {obstacle}")
    elif not excess <= _WORTH_A_WARNING:
        yield Code.COARSE_GRID(f"The grid is coarse: {reached}. Set grid.accuracy to spend more time on it.")


def stability_warnings(
    types: ClientTypes, stability: Stability | None, own: History, others: list[History]
) -> Iterator[str]:
    """`others` are the equilibria that were met on the way."""
    if stability and stability.eigenvalue.real >= 1:
        remedy = "`solve --all-equilibria` searches for others."
        if stability.eigenvalue.imag:
            remedy = f"The eigenvalue is complex, so they may circle it for ever. {remedy}"
        if types.game.solver.method != "auto":
            remedy = 'solver.method = "auto" seeks a stable one.'
        yield Code.UNSTABLE_EQUILIBRIUM(
            f"This equilibrium is unstable: its leading eigenvalue is {stability.eigenvalue.real:.4g}, which is not "
            f"below 1, so clients who learn would leave it. {remedy}"
        )
    if others:
        ends = "; ".join(
            f"{names_and_numbers(types.parameters, other.server[-1])}, which changes the mean cost by "
            f"{types.shares @ (other.cost - own.cost):+.3g}"
            for other in others
        )
        yield Code.SEVERAL_EQUILIBRIA(
            f"The game has several equilibria. In the others that were met, the server ends at: {ends}. This is the "
            "least costly of those that are stable, if any is. `solve --all-equilibria` searches for more."
        )


def _edge_warnings(trial: Trial, edge_mass: Floats) -> Iterator[str]:
    types = trial.types
    lattice = trial.mesh.lattice
    for axis, side in np.argwhere(edge_mass > EDGE_MASS):
        yield Code.MASS_AT_EDGE(
            f"Up to {edge_mass[axis, side]:.2%} of a type's mass reaches the box's edge at "
            f"{types.parameters[axis]} = {(lattice.low, lattice.high)[side][axis]:.4g}, beyond which nothing is "
            "solved. Set wider grid.bounds."
        )


def _crowding_warning(is_coarse: bool) -> str:
    fault = (
        "is too coarse for the clouds. Use more grid.points, more dynamics.noise or a wider start.std"
        if is_coarse
        else "leaves out the correlation of the minibatch noise. A larger training.batch or dynamics.noise lessens it"
    )
    return Code.APPROXIMATE_INTERACTION(
        f"The costs of the density, and the policy's answer to them, are those of the fixed grid, which {fault}."
    )


def _window_warnings(types: ClientTypes, run: WindowRun) -> Iterator[str]:
    cost = types.game.cost
    duration = types.game.duration
    choice = np.max(types.highest_rate - types.lowest_rate)
    at_stake = (cost.running * duration + cost.terminal) * np.ptp(run.history.running_loss)
    if choice and cost.effort * choice**2 * duration <= _NEGLIGIBLE_EFFORT * at_stake and not types.noise.all():
        yield _PILING_UP
    elif run.gap and run.relative_gap > _TOLERATED_WINDOW_GAP:
        yield Code.COARSE_WINDOW(
            "A cloud has a long tail, a distant part or a peak that is narrow beside its window's cells. Windows of "
            f"two sizes differ by {run.gap.cost:.1e} in cost and {run.gap.final_mean:.1e} in a mean "
            "or a standard deviation, and the results may be as far off. Check them with `compare`."
        )
    elif run.widest_cell > 1:
        yield Code.COARSE_WINDOW(
            "A cloud has a long tail or a distant part, so its window's cells are up to "
            f"{run.widest_cell:.2g} standard deviations wide. Its density is smeared over a cell."
        )


def _step_warnings(trial: Trial, history: History) -> Iterator[str]:
    """The policy is optimal in continuous time, and the clients follow it in SGD's steps."""
    covered = np.ptp(history.mean, axis=(0, 1)) + history.std.max(axis=(0, 1))
    gap = np.abs(history.server - trial.flow.field[trial.rows(trial.clock.saved), SERVER]).max(axis=0)
    if trial.problem.has_choice and np.any(gap > _STEP_GAP * covered + 1e-9 * np.abs(history.mean).max()):
        yield Code.LONG_STEPS(
            f"SGD's steps are too long or too few for a continuous-time policy: they take the server up to "
            f"{gap.max():.2g} from the grid's own. The costs and densities are SGD's, but the policy is best, and its "
            "exploitability holds, only in continuous time. Use more and smaller local steps, or "
            'solver.engine = "schedule".'
        )
