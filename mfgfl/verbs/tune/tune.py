"""The verb `tune`."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game, require_game
from mfgfl.game.settings import Control
from mfgfl.game.training_settings import Training
from mfgfl.limits import require_feasible
from mfgfl.progress import showing_progress
from mfgfl.results.tuned import AS_GIVEN, CLEAR_ERRORS, Tuned
from mfgfl.training.budget import less_training
from mfgfl.training.held_out import LEAST_CLIENTS, Losses
from mfgfl.training.trainer import Trainer
from mfgfl.training.warnings import run_warnings
from mfgfl.verbs.tune.describing import Findings, described
from mfgfl.verbs.tune.folds import Contender, Validation
from mfgfl.verbs.tune.freedom import GrowingPlan
from mfgfl.verbs.tune.race import Race, are_unlike, fits_fedavg
from mfgfl.warnings import Code, log_warnings
from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.runtime.arrays import Floats

_USUAL_ALGORITHMS = ("fedavg", "fedprox", "fedavgm", "fedadam", "scaffold")
_USUALLY_SCALED = ("fedavgm", "fedadam", "scaffold")
# A tuning may take as long as so many runs of the game, within these seconds.
_RUNS_WORTH = 1500
_SECONDS = (10.0, 70.0)
# The race's share of that time, and the share for scoring one contender.
_RACING_SHARE = 0.5
_JUDGING_SHARE = 0.008
_LEAST_RUNS = 250
_JUDGING_RUNS = (3, 40)
_NOTHING_LEARNED = Code.NOTHING_LEARNED(
    "On the validation rows the recommendation does no better than the untrained model, within one standard error. "
    "The table or the run may hold too little to learn from."
)


def tune(game: Game, algorithms: Iterable[Any] | None = None) -> Tuned:
    """Find the algorithm, rates and constants that give the best model on new rows, in the game's rounds and steps.

    It chooses by `data.validation`, or else by folds of the training rows, and reports on `data.test`. `algorithms` are
    names or `mfgfl.algorithms.Algorithm`s. By default they are FedAvg, FedProx, FedAvgM, FedAdam, SCAFFOLD and the
    game's own. The game as given is always a contender. `train(game, schedule=tuned)` runs the recommendation.

    >>> import mfgfl
    >>> game = mfgfl.load_game("joint_plan", {"training.rounds": 1, "training.local_steps": 1, "training.step": 1e-4})
    >>> tune(game, ["fedavg"]).algorithm
    'fedavg'
    """
    require_game(game)
    chosen = _algorithms(game, algorithms)
    with showing_progress("Preparing to tune") as progress, np.errstate(all="ignore"):
        trainer = _checked_trainer(game, chosen.values())
        started = time.perf_counter()
        validation = Validation(trainer)
        assert trainer.population.layout
        squares = trainer.population.layout.input_squares()
        seconds = _seconds_worth(trainer, squares)

        progress.label = "Tuning each algorithm's constants"
        scaled = [name for name in chosen if algorithms or name in _USUALLY_SCALED or name not in _USUAL_ALGORITHMS]
        race = Race(trainer, validation, squares, _RACING_SHARE * seconds)
        contenders = [_as_given(game), *race.contenders(chosen, scaled, progress.advance_to)]
        runs = validation.work(game.training.algorithm).runs_within(_JUDGING_SHARE * seconds, *_JUDGING_RUNS)
        seeds = validation.fresh_seeds(runs)
        losses = {contender: validation.losses(contender, seeds) for contender in contenders}
        best = min(contenders, key=lambda contender: losses[contender].mean)
        if np.isinf(losses[best].mean):
            raise InputError("Every contender diverges in some run. Check the table for huge values.")

        progress.label = "Refining the best by gradient"
        growing = GrowingPlan(validation, best, (1 - _RACING_SHARE) * seconds)
        refined = list(growing.steps(progress.advance_to))
        losses |= {step.contender: validation.losses(step.contender, seeds) for step in refined}
        recommended = _recommended(losses, contenders, None if growing.best is best else growing.best)
        untrained = validation.untrained_losses(seeds)

        progress.label = "Scoring the contenders"
        warnings = (*run_warnings(trainer), *_setting_warnings(trainer), *growing.warnings)
        warnings += (_NOTHING_LEARNED,) * untrained.is_as_good_as(losses[recommended])
        findings = Findings(losses, refined, recommended, len(validation.folds), warnings)
        del validation, race, growing  # A fold holds a copy of the table.
        result = described(findings, trainer, _JUDGING_SHARE * seconds, started, progress.advance_to)
    log_warnings(result.warnings)
    return result


def _recommended(losses: dict[Contender, Losses], raced: list[Contender], grown: Contender | None) -> Contender:
    """The simplest that is as good as the best, among those that clearly beat the game as given.

    Clearly is by two standard errors, since the best of many trials has luck on its side. One is enough for half the
    loss, since a few large rows keep any gain near one. A `grown` plan has beaten the race's winner, so it comes first.
    """
    given, *tuned = raced

    def is_proven(own: Contender) -> bool:
        errors = 1.0 if losses[own].mean < losses[given].mean / 2 else CLEAR_ERRORS
        return bool(np.isfinite(losses[own].mean)) and not losses[given].is_as_good_as(losses[own], errors)

    if grown and is_proven(grown):
        return grown
    proven = list(filter(is_proven, tuned)) or [given]
    best = min(proven, key=lambda own: losses[own].mean)
    return next((own for own in proven if losses[own].is_as_good_as(losses[best])), best)


def _seconds_worth(trainer: Trainer, squares: Floats | None) -> float:
    """Unlike columns bring more contenders, and more for a gradient to gain."""
    least, most = _SECONDS
    least *= 1.5 if are_unlike(squares) else 1.0
    return min(max(_RUNS_WORTH * trainer.work.seconds(), least), most)


def _as_given(game: Game) -> Contender:
    return Contender(AS_GIVEN, game.training.algorithm, AS_GIVEN, Plan(np.ones((game.round_count, 1, 1)), {}))


def _algorithms(game: Game, given: Iterable[Any] | None) -> dict[str, Any]:
    """The algorithms to race, by name, with the simplest first."""
    training = game.training
    if given is None:
        usual = [name for name in _USUAL_ALGORITHMS if not (game.privacy and name == "scaffold")]
        given = [*usual, training.algorithm] if fits_fedavg(training) else [training.algorithm]
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    chosen: dict[str, Any] = {}
    for value in given:
        try:
            own = Training(algorithm=value)
        except InputError as error:
            raise InputError(f"algorithms: {str(error).removeprefix('algorithm: ')}") from None
        if own.algorithm == "centralized" and training.algorithm != "centralized":
            raise InputError("algorithms: centralized training has no clients, so it is no rival. Run it with `train`.")
        namesakes = [chosen.get(own.algorithm_name)]
        if own.algorithm_name == training.algorithm_name:
            namesakes.append(training.algorithm)
        if own.algorithm_name == AS_GIVEN or any(other not in (None, own.algorithm) for other in namesakes):
            raise InputError(f"algorithms: two are called {own.algorithm_name!r}. Name them with Algorithm(name=…).")
        chosen[own.algorithm_name] = own.algorithm
    if not chosen:
        raise InputError("algorithms is empty. Name at least one, or leave it out for the usual ones.")
    return chosen


def _checked_trainer(game: Game, algorithms: Iterable[Any]) -> Trainer:
    """The game's trainer. Whatever can be refused is refused here, before any work."""
    if game.data is None:
        raise InputError(
            "tune chooses by the loss on held-out rows, and this game has no [data] table. For clients with formulas, "
            'plan the run with `solve` and solver.objective = "server".'
        )
    trainer = Trainer(game)
    if not np.isnan(trainer.setup.fixed_rates).all():
        raise InputError("tune chooses the learning rates, but min = max fixes some of them. Remove those bounds.")
    if game.privacy:
        for algorithm in algorithms:  # A trainer refuses an algorithm that cannot be private.
            Trainer(game.updated({"training.algorithm": algorithm}), trainer.population)
    remedy = less_training(game, trainer.setup)
    require_feasible("Tuning", memory=0.0, seconds=_LEAST_RUNS * trainer.work.seconds(), remedy=remedy)
    return trainer


def _setting_warnings(trainer: Trainer) -> Iterator[str]:
    game = trainer.game
    federation = trainer.population.federation
    assert game.data
    assert federation
    keys = [f"control.{key}" for key in ("min", "max") if getattr(game.control, key) != getattr(Control(), key)]
    keys += ["a client's min and max"] * any(client.given().keys() & {"min", "max"} for client in game.client)
    keys += ["cost.target"] * bool(game.cost.target)
    if keys:
        yield Code.IGNORED_SETTING(f"tune ignores {' and '.join(keys)}: only `solve` keeps to that.")
    if game.training.algorithm == "perfedavg":
        yield Code.IGNORED_SETTING("tune judges the server's model as it is, without Per-FedAvg's step of adaptation.")
    for split, hold_out in game.data.hold_outs.items():
        clients = np.count_nonzero(federation.splits[split].sizes)
        if hold_out.by == "client" and clients < LEAST_CLIENTS:
            yield Code.FEW_HELD_OUT_CLIENTS(
                f"data.{split} holds out only {clients} of the clients, so the errors cover the luck of their rows, "
                "and not that of which clients they are. Other clients may gain more or less."
            )
