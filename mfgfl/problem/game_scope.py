"""Which federations are games, and which of their settings a game leaves out."""

from mfgfl.errors import InputError
from mfgfl.game.game import Game, require_game
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.population import load_population
from mfgfl.problem.separation import separation_warnings
from mfgfl.warnings import Code


def client_types(game: Game) -> ClientTypes:
    require_game(game)
    training = game.training
    has_clients = training.algorithm != "centralized"
    if (reason := training.traits.why_no_game) and not (game.plans_real_run and has_clients):
        planning = ' To plan its rates, set solver.objective = "server".' * has_clients
        raise InputError(
            f"training.algorithm: the game does not describe {training.algorithm_name}, because {reason}. "
            f"Use fedsgd, fedavg or fedprox, or run it with `train`.{planning}"
        )
    if game.privacy and not game.plans_real_run:
        raise InputError(
            "privacy: the game has no clipping and no noise at the server, so it cannot honour [privacy]. Use `train` "
            'or `tune`, or plan the real run with solver.objective = "server".'
        )
    if training.epochs and not training.takes_one_full_step:
        raise InputError(
            "training.epochs: the game needs one clock for all, and epochs give large clients more steps. "
            "Use training.local_steps, or else `train` or `tune`."
        )
    return ClientTypes(game, load_population(game))


def setting_warnings(types: ClientTypes) -> list[str]:
    game = types.game
    federation = types.population.federation
    warnings = [*(federation.warnings if federation else ()), *game.ignored_settings()]
    warnings += [*separation_warnings(game, federation), *types.clustering.warnings]
    ignored = []
    if game.control.server:
        warnings += game.training.overruled_by_plan()
    elif not game.plans_real_run and (game.training.stragglers or game.training.server_step != 1):
        ignored.append("The game has no stragglers and no server step: only `train` uses those settings.")
    if game.training.proximal_strength and game.dynamics.aggregation == "continuous":
        ignored.append('training.proximal is no part of the game unless dynamics.aggregation = "rounds".')
    if game.training.precision != "float64":
        ignored.append("The game is solved in float64: only `train` uses training.precision.")
    warnings += map(Code.IGNORED_SETTING, ignored)
    warnings += [
        Code.LATE_FAULT(
            f"The fault of '{fault.client}' at time {fault.time:g} never happens: the horizon is {game.duration:g}."
        )
        for fault in game.fault
        if fault.time >= game.duration
    ]
    return warnings
