"""Scoring the contenders on the test rows, once all is chosen, and making the result."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mfgfl.engines.description import described_model
from mfgfl.game.training_settings import Training
from mfgfl.game.user_algorithm import UserAlgorithm
from mfgfl.results.recipe import stored_numbers
from mfgfl.results.tuned import Tuned
from mfgfl.training.held_out import Losses
from mfgfl.training.scoring import evenly_spaced_rounds
from mfgfl.training.trainer import SeedsFor, Trainer
from mfgfl.verbs.tune.folds import Contender, Fold
from mfgfl.verbs.tune.freedom import Refined
from mfgfl.warnings import distinct

_TEST_RUNS = (4, 100)
_MOST_SCORED_ROUNDS = 41


class Findings(NamedTuple):
    validation_losses: dict[Contender, Losses]
    """The game as given comes first."""
    refined: list[Refined]
    recommended: Contender
    folds: int
    warnings: tuple[str, ...]


def described(
    findings: Findings, trainer: Trainer, seconds_a_contender: float, started: float, report: Callable[[float], None]
) -> Tuned:
    contenders = list(findings.validation_losses)
    federation = trainer.population.federation
    assert federation
    names = [Training(algorithm=own.algorithm).algorithm_name for own in contenders]
    gains = {step.contender: step.gain for step in findings.refined}
    return Tuned(
        origin=trainer.origin,
        warnings=distinct(findings.warnings),
        **described_model(trainer.population),
        **trainer.guarantee(findings.recommended.schedule(trainer)),
        start=trainer.fixed_start,
        recommended=findings.recommended.name,
        folds=findings.folds,
        validation_rows=int(findings.validation_losses[contenders[0]].sizes.sum()),
        cohort=trainer.setup.participation.seats,
        contenders=tuple(own.name for own in contenders),
        algorithms=tuple(names),
        freedoms=tuple(own.freedom for own in contenders),
        rules={
            name: own.algorithm
            for name, own in zip(names, contenders, strict=True)
            if isinstance(own.algorithm, UserAlgorithm)
        },
        **_plans(contenders, trainer),
        **_scores("validation", list(findings.validation_losses.values()), trainer),
        **_with_errors("judged_gain", [gains.get(own) for own in contenders]),
        **(_on_test_rows(findings, trainer, seconds_a_contender, report) if federation.test else {}),
        seconds=time.perf_counter() - started,
    )


def _on_test_rows(
    findings: Findings, trainer: Trainer, seconds: float, report: Callable[[float], None]
) -> dict[str, Any]:
    """The runs are those of `train`, on all the training rows."""
    game = trainer.game
    test = Fold(game, trainer.population, "test")
    runs = test.work(game.training.algorithm).runs_within(seconds, *_TEST_RUNS)
    seeds = trainer.seeds(SeedsFor.TESTING_A_TUNING, runs)
    rounds = evenly_spaced_rounds(game.round_count, _MOST_SCORED_ROUNDS)
    contenders = list(findings.validation_losses)
    given = contenders[0]
    by_round = {}
    for contender in contenders:
        is_drawn = contender in (given, findings.recommended)
        by_round[contender] = test.losses(contender, seeds, rounds.tolist() if is_drawn else [-1])
        report(len(by_round) / len(contenders))
    return {
        **_scores("test", [losses[-1] for losses in by_round.values()], trainer),
        "test_rows": int(test.rows.sizes.sum()),
        "test_seeds": seeds,
        "scored_rounds": rounds,
        "given_by_round": np.array([losses.mean for losses in by_round[given]]),
        "recommended_by_round": np.array([losses.mean for losses in by_round[findings.recommended]]),
    }


def _scores(split: str, losses: list[Losses], trainer: Trainer) -> dict[str, Any]:
    """A run has diverged where `train` would say so, even if its loss is still finite."""
    limit = trainer.risk_limit()
    losses = [own.diverged_above(limit) for own in losses]
    gains = [losses[0].minus(own) for own in losses]
    return _with_errors(f"{split}_loss", losses) | _with_errors(f"{split}_gain", gains)


def _with_errors(name: str, losses: list[Any]) -> dict[str, Any]:
    means, errors = np.array([(own.mean, own.error) if own else (np.nan, np.nan) for own in losses]).T
    return {name: means, f"{name}_error": errors}


def _plans(contenders: list[Contender], trainer: Trainer) -> dict[str, Any]:
    """A contender's rates are a curve by round, times a factor by weight. One contender may have a curve by client."""
    weights = len(trainer.population.parameters)
    clients = trainer.setup.participation.candidates
    rates = [own.plan.rates[:, clients] if own.plan.rates.shape[1] > 1 else own.plan.rates for own in contenders]
    factors = [own.sum(axis=(0, 1)) for own in rates]
    factors = [own / np.median(own) if own.all() else np.ones(1) for own in factors]
    curves = [(own / factor).mean(axis=2) for own, factor in zip(rates, factors, strict=True)]
    return {
        "rates": np.array([curve.mean(axis=1) for curve in curves]),
        "rate_factors": np.array([factor + np.zeros(weights) for factor in factors]),
        "clients": trainer.setup.candidate_names,
        "client_rates": next((curve for curve in curves if curve.shape[1] > 1), None),
        **stored_numbers("setting", [own.settings for own in contenders]),
        **stored_numbers("constant", [own.plan.constants for own in contenders], (trainer.game.round_count,)),
    }
