"""`mfgfl train`"""

from mfgfl.cli.running import GameArgument, JsonOption, OutputOption, PlotOption, SetOption, run_on_game


def train(
    game: GameArgument,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the game's federated algorithm."""
    from mfgfl.training import train as verb

    run_on_game(verb.train, game, assignments, output, plot, as_json)
