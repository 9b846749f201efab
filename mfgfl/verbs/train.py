"""The verb `train`."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mfgfl.errors import NotConverged
from mfgfl.game.game import Game
from mfgfl.game.remedies import lower_rates
from mfgfl.problem.separation import no_optimum_warning, separation_warnings
from mfgfl.progress import showing_progress
from mfgfl.replay.fitting import prepared
from mfgfl.results.training_run import TrainingRun
from mfgfl.training.privacy import mean_in
from mfgfl.training.schedules import Schedule
from mfgfl.training.scoring import Spread, scored_rounds
from mfgfl.training.trainer import Trainer
from mfgfl.training.warnings import rising_risk_warnings, run_warnings
from mfgfl.warnings import distinct, log_warnings
from mfgfl_solvers.federated.rules import RoundWork
from mfgfl_solvers.runtime.arrays import Floats


def train(game: Game, schedule: Any = None) -> TrainingRun:
    """Run the game's federated algorithm. Raises `NotConverged`, with the run so far, if it diverges.

    `schedule` is the multiplier Λ of `training.step`, and is 1 when left out. It goes by the server's round, counted
    from 0, whichever rounds a client sits out. It is one of:

    - a number;
    - an array by round, by (round, client) or by (round, client, weight);
    - a function of the round that returns one row of such an array;
    - a dict by client name of numbers, functions, or arrays by round or (round, weight). Other clients keep 1;
    - a result of `solve` or `compare`, whose schedule or feedback policy is replayed;
    - a result of `tune`. It and a plan of a real run also bring their algorithm.

    >>> from mfgfl import load_game
    >>> run = train(load_game("synthetic", {"training.rounds": 20}), schedule=lambda index: 0.9**index)
    >>> run.final_risk < float(run.risk[0])
    True
    """
    with showing_progress("Preparing to train") as progress:
        trainer, rates = prepared(game, schedule)
        game = trainer.game
        scorer = trainer.scorer
        population = trainer.population
        scorer.require_feasible_history()
        trainer.run(game.training.seed, rates, rounds=0)  # Compiles, so that `seconds` is training alone.
        progress.label = "Training"
        started = time.perf_counter()
        clipped: list[float] = []
        observe = _noting_clips(trainer, rates, clipped)
        trajectory = trainer.run(game.training.seed, rates, report=progress.advance_to, observe=observe)
        seconds = time.perf_counter() - started
        progress.label = "Scoring the rounds"
        risk, scores = _history(trainer, trajectory.server, progress.advance_to)
        diverged_in = scorer.diverged_round(trajectory.server, risk.pooled, trainer.risk_limit())
        kept = slice(None if diverged_in is None else diverged_in + 1)
        server = trajectory.server[kept]
        if diverged_in is not None and diverged_in % game.training.score_every:  # The last round was not scored.
            progress.label = "Scoring the rounds until it diverged"
            risk, scores = _history(trainer, server, progress.advance_to)
        final = server[-1]
        layout = population.layout
        with np.errstate(all="ignore"):
            names, values = layout.coefficients(final) if layout else (population.parameters, final)
        warnings = [*run_warnings(trainer), *rates.warnings]
        if diverged_in is None:
            warnings += _outcome_warnings(trainer, risk.pooled, scores)
        run = TrainingRun(
            origin=trainer.origin,
            warnings=distinct(warnings),
            algorithm=game.training.algorithm_name,
            **trainer.guarantee(rates),
            clipped_share=np.array(clipped[:diverged_in]) if game.privacy else None,
            diverged=diverged_in is not None,
            seconds=seconds,
            clients=population.names,
            held_out_clients=(population.federation and population.federation.held_out_clients) or None,
            parameters=population.parameters,
            server=server,
            steps_so_far=trajectory.steps[kept],
            risk=risk.pooled[kept],
            risk_variance=risk.variance[kept],
            risk_worst_tenth=risk.worst_tenth[kept],
            client_risk=scorer.client_risk(final[None])[0],
            coefficient_names=names,
            coefficient_values=values,
            **_score_fields(trainer, scores, kept, final),
        )
    log_warnings(run.warnings)
    if diverged_in is not None:
        remedy = lower_rates(trainer.game) if diverged_in else "Check [start] and the losses."
        raise NotConverged(
            f"Training diverged in round {diverged_in}: the risk went from {run.risk[0]:.4g} to {run.final_risk:.4g}. "
            + remedy,
            run,
        )
    return run


def _noting_clips(trainer: Trainer, schedule: Schedule, shares: list[float]) -> Callable[[RoundWork], None] | None:
    """Under [privacy]: an observer that adds each round's share of clipped updates to `shares`."""
    if not (mean := mean_in(trainer.problem_under(schedule))):
        return None
    return lambda work: shares.append(mean.is_clipped(work.updates).sum() / max(np.count_nonzero(work.cohort.steps), 1))


def _history(trainer: Trainer, server: Floats, report: Callable[[float], None]) -> tuple[Spread, Spread]:
    scored = scored_rounds(trainer.game, len(server) - 1)
    risk, scores = trainer.scorer.history(server[scored], report)
    return risk.by_round(scored), scores.by_round(scored)


def _score_fields(trainer: Trainer, scores: Spread, kept: slice, final: Floats) -> dict[str, Any]:
    scorer = trainer.scorer
    if not scorer.splits:
        return {}
    clients = len(trainer.population.names)
    return {
        "splits": scorer.splits,
        "metrics": scorer.metrics,
        "score": scores.pooled[kept],
        "score_variance": scores.variance[kept],
        "score_worst_tenth": scores.worst_tenth[kept],
        "client_score": np.stack([scorer.client_scores(final, split).T[:clients] for split in scorer.splits], axis=1),
    }


def _outcome_warnings(trainer: Trainer, risk: Floats, scores: Spread) -> list[str]:
    found = [] if _better_adapted(trainer, scores) else rising_risk_warnings(risk)
    data = trainer.game.data
    federation = trainer.population.federation
    is_unpenalised = data and data.model in ("logistic", "softmax") and not data.l2
    # A model with no mistakes proves it, in tables too large to test beforehand.
    if is_unpenalised and scores.pooled[-1, 0, 0] == 1 and not separation_warnings(trainer.game, federation):
        found.append(no_optimum_warning("the classes"))
    return found


def _better_adapted(trainer: Trainer, scores: Spread) -> bool:
    """Per-FedAvg may rightly raise the risk before adaptation, to lower the loss after it."""
    splits = trainer.scorer.splits
    if "adapted_train" not in splits:
        return False
    losses = scores.pooled[:, splits.index("adapted_train"), -1]
    return bool(losses[-1] < losses[0])
