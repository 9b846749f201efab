"""What a run takes in time and memory, and advice for one that takes too much."""

import numpy as np

from mfgfl.game.game import Game
from mfgfl.limits import require_feasible
from mfgfl.training.setup import RunSetup
from mfgfl_solvers.federated.compiled_rounds import has_compiled_rounds
from mfgfl_solvers.federated.forms import StepForm, momentum_form, step_form
from mfgfl_solvers.models.formula_model import table_part
from mfgfl_solvers.runtime.work import Bytes, Seconds, Work

_METRICS_PER_ROUND = 84


def round_work(setup: RunSetup, weights: int) -> Work:
    """The time of one round, by the number of runs. Python's part is the same for any number."""
    problem = setup.problem
    participation = setup.participation
    clients = participation.candidates
    steps = problem.fleet.full_steps[clients]
    form = step_form(problem) or StepForm()
    gradients_a_step = 1
    if form.inner_step:  # Per-FedAvg
        gradients_a_step = 2 if form.first_order else 4

    step_seconds = Seconds.COMPILED_STEP.seconds(weights) + Seconds.NORMAL_DRAW * problem.fleet.noise.shape[1]
    if rows := table_part(problem.model):
        sizes = np.diff(rows.table.starts)[clients]
        batch = np.minimum(rows.batching.size, sizes) if rows.batching.by_epochs else rows.batching.size or sizes
        step_seconds += batch * rows.predictor.seconds_a_row
    python_seconds = 0.0 if momentum_form(problem) else Seconds.NUMPY_STEP.fixed
    if not has_compiled_rounds(problem):
        step_seconds += Seconds.NUMPY_STEP.each * weights
        call_seconds = Seconds.NUMPY_STEP.fixed + (rows.predictor.seconds_a_call if rows else 0.0)
        python_seconds += steps.max() * gradients_a_step * call_seconds

    working_seats = participation.seats - participation.stragglers * (0.5 if participation.keeps_partial_work else 1)
    seat_seconds = float(np.average(steps * step_seconds, weights=participation.sampler.odds))
    return Work(each=working_seats * gradients_a_step * seat_seconds, fixed=float(python_seconds))


def require_feasible_run(game: Game, setup: RunSetup, weights: int, seconds: float) -> None:
    rows = table_part(setup.problem.model)
    batch = rows.batching.size if rows else 0
    batch_numbers = 2 * batch * (1 if has_compiled_rounds(setup.problem) else setup.participation.seats)
    history_numbers = game.round_count * (3 * weights + _METRICS_PER_ROUND)
    # An epoch reads all rows, whatever the batch.
    batch_costs_time = batch > 1 and not game.training.epochs
    require_feasible(
        f"Training for {game.round_count:,} rounds",
        memory=Bytes.NUMBER * (history_numbers + batch_numbers),
        seconds=seconds,
        remedy=less_training(game, setup, *["training.batch"] * batch_costs_time),
        memory_remedy=f"Lower {'training.batch' if batch_numbers > history_numbers else rounds_key(game)}.",
    )


def rounds_key(game: Game) -> str:
    """The key that sets the number of rounds."""
    return "training.rounds" if game.training.rounds else "horizon"


def less_training(game: Game, setup: RunSetup, *others: str) -> str:
    """Advice that names the keys which would shorten this game's runs, after the caller's `others`."""
    training = game.training
    keys = list(others)
    if training.epochs and training.epochs > 1 and not training.takes_one_full_step:
        keys.append("training.epochs")
    if not training.rounds:  # The rounds fill the horizon, so fewer local steps would only make more rounds.
        return f"Lower {' or '.join([*keys, 'horizon'])}."
    if training.rounds > 1:
        keys.append("training.rounds")
    if training.steps_per_round > 1 and not training.epochs:
        keys.append("training.local_steps")
    if setup.participation.seats > 1:
        keys.append(f"training.{training.cohort_key}")
    if not keys:
        return "Use fewer clients or weights."
    *first, last = keys
    return f"Lower {', '.join(first)} or {last}." if first else f"Lower {last}."
