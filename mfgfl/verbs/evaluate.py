"""`evaluate`: scoring a policy of the user's own."""

from dataclasses import replace
from typing import Any

from mfgfl.engines.choice import ENGINES, engine_name
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.game_scope import client_types
from mfgfl.progress import Progress, showing_progress
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.evaluation import Evaluation
from mfgfl.verbs.players import measure_deviation, require_valid_players
from mfgfl.warnings import log_warnings


def evaluate(game: Game, policy: Any, players: int | None = None) -> Evaluation:
    """The cost and exploitability of any policy, which must stay within the game's `control.min` and `max`.

    `policy` is one of:

    - a result of `solve`, or an array shaped like its `policy`;
    - a number: a constant rate;
    - a schedule: an array by equal interval, (interval, type) or (interval, type, weight);
    - a callable `policy(t, w)`, which maps points of shape (n, d) to a number or to rates of shape (n, d);
    - a dict that gives each type a number, a schedule or a callable.

    Past three weights on a grid, each rate of a callable may depend on its own weight alone.
    Under the grid engine the best response may be any feedback policy, and under the schedule engine any schedule.

    `players` also measures the paper's Definition 1: what one of so many real clients gains by deviating, while the
    others keep the policy. That gain, `deviation.gain`, is sampled, and is a lower bound.

    >>> import mfgfl
    >>> mfgfl.evaluate(mfgfl.load_game("smooth"), 1.0).exploitability > 0.01
    True
    """
    if isinstance(game, Game) and game.privacy:
        raise InputError("privacy: evaluate scores rates in the game, which cannot honour [privacy]. Use `forecast`.")
    with showing_progress("Evaluating the policy") as progress:
        types = client_types(game)
        if players is not None:
            require_valid_players(types, players)
        evaluation = score(types, policy, players, game.training.seed, progress)
    log_warnings(evaluation.warnings)
    return evaluation


def score(types: ClientTypes, policy: Any, players: int | None, seed: int, progress: Progress) -> Evaluation:
    name = policy.engine if isinstance(policy, Equilibrium) and not types.game.solver.engine else engine_name(types)
    scored = ENGINES[name].evaluate(types, policy, progress)
    deviation = None if players is None else measure_deviation(types, scored, int(players), seed, progress)
    return replace(scored.evaluation, deviation=deviation)
