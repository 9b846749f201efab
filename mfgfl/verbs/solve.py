"""`solve`: finding a game's equilibrium."""

import dataclasses
import time

from mfgfl.engines.choice import ENGINES, engine_name, engine_warnings
from mfgfl.engines.grid.engine import search_on_grid
from mfgfl.engines.grid.solved_policy import parts_played
from mfgfl.errors import InputError, Interrupted, NotConverged
from mfgfl.game.game import Game
from mfgfl.game.losses import Loss
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.game_scope import client_types, setting_warnings
from mfgfl.progress import Progress, showing_progress
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl.warnings import Code, distinct, log_warnings


def solve(game: Game, *, guess: Equilibrium | None = None, estimate_error: bool = False) -> Equilibrium:
    """Find the learning rates from which no client gains by departing, or those that a planner would choose.

    `guess` is an earlier result to start from: a warm start, or a way to look for another equilibrium.
    `estimate_error` reports how far the costs and final moments may be off, as a grid that mfgfl chooses always does.
    Raises NotConverged, which carries the best result reached, if `solver.tolerance` or `grid.accuracy` is not met.
    If Ctrl-C stops the search for a plan of a real run, the KeyboardInterrupt has the best so far as its `result`.

    >>> import mfgfl
    >>> mfgfl.solve(mfgfl.load_game("smooth")).cost.round(2)
    array([1.06, 1.36])
    """
    with showing_progress("Reading the game") as progress:
        types = client_types(game)
        _require_solvable(types, guess)
        started = time.perf_counter()
        result = _run_engine(types, guess, estimate_error, progress)
        if Code.INTERRUPTED in result.warning_codes:
            raise Interrupted(_completed(result, types, started))
        if game.solver.objective == "social" and result.converged:
            result = _beside_nash(result, types, progress)
    return _checked(_completed(result, types, started))


def equilibria(game: Game, *, guess: Equilibrium | None = None, estimate_error: bool = False) -> list[Equilibrium]:
    """Search for all of a game's equilibria on a grid. The stable ones come first, and among them the least costly.

    The search starts from `guess` and from guesses all over the box, leaves each unstable equilibrium both ways, and
    looks between the stable ones. It is no proof that there are no others. Each result is as `solve` would return it.
    Raises NotConverged if the first one misses `solver.tolerance` or `grid.accuracy`. The others only warn.

    >>> import mfgfl
    >>> [found.stable for found in mfgfl.equilibria(mfgfl.load_game("smooth"))]
    [True]
    """
    with showing_progress("Reading the game") as progress:
        types = client_types(game)
        _require_solvable(types, guess)
        if engine_name(types) != "grid":
            raise InputError(
                'The search for equilibria needs the grid engine. Set solver.engine = "grid", or among schedules pass '
                "`solve` other guesses."
            )
        started = time.perf_counter()
        found: list[Equilibrium] = [*search_on_grid(types, guess, estimate_error, progress)]
        if game.solver.objective == "social" and found[0].converged:
            found[0] = _beside_nash(found[0], types, progress)
    best, *others = (_completed(result, types, started) for result in found)
    return [_checked(best), *others]


def _completed(result: Equilibrium, types: ClientTypes, started: float) -> Equilibrium:
    warnings = (*setting_warnings(types), *engine_warnings(types), *_gradient_warnings(types.game, result))
    return dataclasses.replace(
        result, seconds=time.perf_counter() - started, warnings=distinct((*warnings, *result.warnings))
    )


def _checked(result: Equilibrium) -> Equilibrium:
    log_warnings(result.warnings)
    if not result.converged:
        raise NotConverged(_failure(result), result)
    if Code.ACCURACY_NOT_MET in result.warning_codes:
        raise NotConverged("The estimated error is larger than grid.accuracy. The result is the best reached.", result)
    return result


def _run_engine(types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress) -> Equilibrium:
    return ENGINES[engine_name(types)].solve(types, guess, estimate_error, progress)


def _beside_nash(planned: Equilibrium, types: ClientTypes, progress: Progress) -> Equilibrium:
    """With the mean cost of selfish play, or a warning of why there is none."""
    played = parts_played(planned, types) if isinstance(planned, FeedbackEquilibrium) else [(planned, types)]
    try:
        return dataclasses.replace(planned, nash_cost=sum(_nash_cost(*part, progress) for part in played))
    except InputError as error:
        warning = Code.NO_PRICE_OF_ANARCHY(f"There is no price of anarchy: {error}")
        return dataclasses.replace(planned, warnings=(*planned.warnings, warning))


def _nash_cost(planned: Equilibrium, types: ClientTypes, progress: Progress) -> float:
    """On the plan's own grid, so that the two share its error."""
    settings: dict[str, object] = {"solver.objective": "nash"}
    if grid := planned.summary().get("grid"):
        settings |= {"grid.bounds": grid["bounds"], "grid.points": grid["points"], "grid.scheme": grid["scheme"]}
        if not types.game.grid.is_given:
            settings |= {"grid.accuracy": None, "grid.steps": None, "solver.tolerance": planned.tolerance}
    selfish_types = types.playing(types.game.updated(settings))
    try:
        _require_solvable(selfish_types, None)
        selfish = _run_engine(selfish_types, None, False, progress)
    except InputError as error:
        raise InputError(f"the Nash game is refused. {error}") from None
    if Code.MASS_AT_EDGE in selfish.warning_codes and Code.MASS_AT_EDGE not in planned.warning_codes:
        raise InputError("selfish clients reach the edge of the plan's box. Set wider grid.bounds.")
    if not selfish.converged:
        raise InputError("the Nash game did not converge.")
    return float(selfish.share @ selfish.cost)


def _require_solvable(types: ClientTypes, guess: Equilibrium | None) -> None:
    game = types.game
    if guess is not None and not isinstance(guess, Equilibrium):
        raise InputError(f"guess should be a result of solve, not {type(guess).__name__}.")
    if guess is not None and len(guess.parameters) != len(types.parameters):
        raise InputError(f"The guess has {len(guess.parameters)} weights, and the game {len(types.parameters)}.")
    has_choice = (types.lowest_rate < types.highest_rate).any()
    is_selfish_in_rounds = game.dynamics.aggregation == "rounds" and game.solver.objective == "nash"
    if is_selfish_in_rounds and has_choice and game.cost.running == 0 and game.round_count > 1:
        raise InputError(
            "cost.running: at 0, a Nash client is indifferent to its risk before the last round, because averaging "
            'erases what it did. Make it positive, or set solver.objective to "social" or "server".'
        )


def _gradient_warnings(game: Game, result: Equilibrium) -> list[str]:
    low = (result.mean - result.std).min(axis=(0, 1))
    high = (result.mean + result.std).max(axis=(0, 1))
    losses = game.formulas()
    if result.engine != "schedule":  # A grid needs only the target's value.
        losses.pop("cost.target", None)
    return [
        Code.WRONG_GRADIENT(f"{key}: `gradient` is not the derivative of `value`. Both are used as given.")
        for key, loss in losses.items()
        if isinstance(loss, Loss) and not loss.gradient_fits_value(low, high)
    ]


def _failure(result: Equilibrium) -> str:
    method = result.game.solver.method
    has_stronger_method = method in ("picard", "fictitious_play") or (method == "anderson" and result.engine == "grid")
    if result.game.plans_real_run:
        remedy = "Raise solver.max_iterations or solver.tolerance."
    elif has_stronger_method:
        remedy = 'Use solver.method = "auto", or raise solver.max_iterations.'
    else:
        remedy = "Raise solver.max_iterations or solver.tolerance, or smooth the rates with more cost.effort."
    return (
        f"Not converged: the residual is {result.residual:.2g} after {result.iterations} iterations, and "
        f"the tolerance is {result.tolerance:g}. {remedy}"
    )
