"""The schedule engine with ten times the clients or the rounds, on one core.

An iteration fits its number of evaluations to the game's size, so the unit here is one cost with its gradient.
"""

import functools
from collections.abc import Iterator

import mfgfl
from harness.options import Options, own_game
from harness.rows import Row, growth
from harness.timing import best_seconds
from mfgfl.engines.schedule.setup import schedule_game
from mfgfl.problem.game_scope import client_types

# The sampled game starts so large that the engine takes its fewest paths at both sizes.
_CLIENTS = {"linear": 200, "logistic": 3000}


def clients(options: Options) -> Iterator[Row]:
    return _tenfold("clients", "data.generator.clients", options)


def rounds(options: Options) -> Iterator[Row]:
    return _tenfold("rounds", "training.rounds", options)


def _tenfold(what: str, key: str, options: Options) -> Iterator[Row]:
    for model, count in _CLIENTS.items():
        sizes = {"data.generator.clients": options.size(count, 5), "training.rounds": options.size(10, 2)}
        small = mfgfl.load_game(own_game("many_clinics"), sizes | {"data.model": model, "control.shape": "scalar"})
        games = [schedule_game(client_types(game), "server") for game in (small, small.updated({key: 10 * sizes[key]}))]
        works = [
            functools.partial(game.planned_cost_and_gradient, game.usual_schedule(), "server", 0) for game in games
        ]
        seconds, paths = best_seconds(works, options.repeats(2)), [game.simulator.paths for game in games]
        yield growth(
            f"{10 * sizes[key]:,} {what}: a plan's gradient, {'for each path' if paths[0] else 'exact'}",
            *(taken / max(sampled, 1) for taken, sampled in zip(seconds, paths, strict=True)),
            note="" if paths[0] == paths[1] else f"The engine took {paths[0]} paths, and then {paths[1]}.",
        )
