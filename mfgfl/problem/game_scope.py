"""Which federations are games, and which of their settings a game leaves out."""

from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError
from mfgfl.game.game import Game, require_game
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.population import build_population, formula_parameters
from mfgfl.problem.weight_layout import WeightLayout, require_feasible_layout

_NOT_A_DIFFUSION = {
    "qfedsgd": "its server reweights the clients by their losses, so it is not their average",
    "qfedavg": "its server reweights the clients by their losses, so it is not their average",
    "perfedavg": "its clients follow the gradient after an adaptation step, not that of their loss",
}


def client_types(game: Game) -> ClientTypes:
    require_game(game)
    training = game.training
    if reason := _NOT_A_DIFFUSION.get(training.algorithm):
        raise InputError(
            f"training.algorithm: the game does not describe {training.algorithm}, because {reason}. "
            "Use fedsgd, fedavg or fedprox, or run it with `train`."
        )
    if training.algorithm == "centralized":
        raise InputError('training.algorithm: "centralized" has no clients to play a game. Run it with `train`.')
    if training.epochs and not training.takes_one_full_step:
        raise InputError(
            "training.epochs: the game needs one clock for all, and epochs give large clients more steps. "
            "Use training.local_steps, or run it with `train`."
        )
    federation = load_federation(game.data) if game.data else None
    if game.data and federation:
        layout = WeightLayout(game.data, federation)
        require_feasible_layout(layout)
        return ClientTypes(game, build_population(game, federation, layout.parameters()))
    return ClientTypes(game, build_population(game, None, formula_parameters(game)))


def setting_warnings(types: ClientTypes) -> list[str]:
    game, federation = types.game, types.population.federation
    warnings = [*(federation.warnings if federation else ()), *game.ignored_settings()]
    if game.training.stragglers or game.training.server_step != 1:
        warnings.append("The game has no stragglers and no server step: only `train` uses those settings.")
    if game.training.proximal_strength and game.dynamics.aggregation == "continuous":
        warnings.append('training.proximal is no part of the game unless dynamics.aggregation = "rounds".')
    warnings += [
        f"The fault of '{fault.client}' at time {fault.time:g} never happens: the horizon is {game.duration:g}."
        for fault in game.fault
        if fault.time >= game.duration
    ]
    return warnings
