"""What an exported JSON file holds, for each kind of result."""

import math
from typing import Any, NamedTuple

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.remedies import fewer_rates
from mfgfl.game.training_settings import ALGORITHMS
from mfgfl.limits import require_feasible
from mfgfl.problem.client_types import MOST_COPIES_OF_SHARED_RATES
from mfgfl.replay.solved_rates import rates_by_round, replay_warnings, type_by_client
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.joint_plan import JointPlan, is_shared
from mfgfl.results.recipe import Recipe
from mfgfl.results.result import PrivateResult
from mfgfl.results.tuned import Tuned
from mfgfl.training.privacy import mechanism_under
from mfgfl.verbs.export.notes import notes_on
from mfgfl.warnings import log_warnings
from mfgfl_solvers.accounting import epsilon_of
from mfgfl_solvers.planning.plan import SERVER_CONSTANTS
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.work import Seconds

_BYTES_A_RATE = 250


class _Source(NamedTuple):
    """What the file is written from, whichever kind of result gave it."""

    result: ScheduleEquilibrium | Tuned | Baselines
    """The result, which names the model's weights and features."""
    recipe: Recipe
    clients: tuple[str, ...]
    cohort: int | None
    """The clients in a round, or None for a schedule that assumes all clients in every round."""
    start: Floats | None
    """The first weights, or None if they are drawn at random."""
    keys: dict[str, Any]
    """The file's keys that only this kind of result has."""
    warnings: list[str]


def _source_of(result: Any, contender: str | None) -> _Source:
    if isinstance(result, Tuned):
        return _of_contender(result, result.recommended if contender is None else contender, "held-out loss")
    if isinstance(result, Baselines):
        return _of_contender(result, result.best_baseline if contender is None else contender, result.objective)
    if not isinstance(result, Equilibrium | Comparison):
        raise InputError(
            f"export takes a result of solve, tune or baselines, not {type(result).__name__}. Read a file with load."
        )
    if contender is not None:
        raise InputError("A result of solve has no contenders. Name none, or export a result of tune or baselines.")
    return _of_solved(result.equilibrium if isinstance(result, Comparison) else result)


def _of_contender(result: Tuned | Baselines, name: str, objective: str) -> _Source:
    recipe = result.recipe(name)
    if recipe.training.algorithm == "centralized":
        raise InputError('"centralized" training has no clients, so there is nothing to deploy. Run it with `train`.')
    keys = {"objective": objective, "contender": name}
    return _Source(result, recipe, result.clients or (), result.cohort, result.start, keys, list(result.warnings))


def _of_solved(solved: Equilibrium) -> _Source:
    if not isinstance(solved, ScheduleEquilibrium):
        raise InputError(
            "A grid result is a feedback policy, whose rates depend on each client's weights, and its mean rate is "
            'no equilibrium. Solve with solver.engine = "schedule" to export, or replay it with `train --schedule`.'
        )
    game = solved.game
    kinds = {name: kind for name, kind in type_by_client(solved).items() if kind >= 0}
    keys: dict[str, Any] = {"objective": solved.objective, "shape": solved.shape}
    constants = {"server_step": np.ones(1)}  # The game's server only averages.
    cohort = None
    if isinstance(solved, JointPlan):
        constants = solved.constants
        cohort = solved.cohort
        keys["expected_risk"] = solved.final_risk
        if solved.server_momentum is not None:
            keys["server_momentum"] = solved.server_momentum.tolist()
    recipe = Recipe(game.training, rates_by_round(solved, game), None if is_shared(solved) else kinds, constants)
    start = None if solved.std[0].max() > 1e-12 else solved.server[0]
    return _Source(solved, recipe, tuple(kinds), cohort, start, keys, replay_warnings(solved))


def rate_document(result: Any, contender: str | None = None) -> dict[str, Any]:
    source = _source_of(result, contender)
    recipe = source.recipe
    training = recipe.training
    shape = source.keys.get("shape", "scalar" if recipe.rates.shape[2] == 1 else "diagonal")
    epochs = None if training.takes_one_full_step else training.epochs
    document = {
        "algorithm": training.algorithm_name,
        "settings": recipe.settings,
        "shape": shape,
        "rounds": len(recipe.rates),
        "first_round": 0,
        "local_steps": None if epochs else training.steps_per_round,
        "epochs": epochs,
        "batch": training.batch_rows or "all",
        "base_rate": training.base_rate,
        "proximal": recipe.settings["proximal"] if training.algorithm == "fedprox" else 0.0,
        "averaging": training.averaging,
        **_model_keys(source),
        **_run_keys(source),
        **_privacy_keys(source),
        **source.keys,
    }
    rates = _rate_keys(source, shape)
    log_warnings(tuple(source.warnings))
    notes = notes_on(document | rates, source.result.game.data)
    return document | {"notes": notes, "warnings": source.warnings} | rates


def _model_keys(source: _Source) -> dict[str, Any]:
    result = source.result
    features = {}
    if result.features and result.feature_mean is not None and result.feature_scale is not None:
        columns = zip(result.features, result.feature_mean.tolist(), result.feature_scale.tolist(), strict=True)
        features = {name: {"mean": mean, "scale": scale} for name, mean, scale in columns}
    start = None if source.start is None else source.start.tolist()
    keys = {"parameters": list(result.parameters or ()), "features": features, "start": start}
    if data := result.game.data:
        return keys | {"model": data.model_kind, "target": data.target, "classes": result.classes, "l2": data.l2}
    return keys


def _run_keys(source: _Source) -> dict[str, Any]:
    """The keys of a real run's cohorts and server. A game's schedule has none."""
    if source.cohort is None:
        return {}
    recipe = source.recipe
    training = recipe.training
    # Only its own rules know whether a user's algorithm has momentum.
    server = ({"server_momentum": 0.0} if training.algorithm_name in ALGORITHMS else {}) | recipe.settings
    names = [name for name in SERVER_CONSTANTS if name in server]
    return {
        "fraction": source.cohort / len(source.clients) if training.cohort else training.fraction,
        "cohort": source.cohort,
        "sampling": training.sampling,
        **({"stragglers": training.stragglers} if training.stragglers else {}),
        "shared": recipe.type_of_client is None,
        **{name: np.full(len(recipe.rates), server[name]).tolist() for name in names},
    }


def _privacy_keys(source: _Source) -> dict[str, Any]:
    """The keys of a private run. ε is computed again from the very numbers that the file holds."""
    result = source.result
    if not (privacy := result.game.privacy):
        return {}
    if not isinstance(result, PrivateResult) or result.noise_multiplier is None or source.cohort is None:
        raise InputError("This result has [privacy], but does not hold its guarantee. Compute it again.")
    recipe = source.recipe
    sampling = recipe.training.sampling
    population = privacy.population or len(source.clients)
    mechanism = mechanism_under(sampling, source.cohort, population, len(recipe.rates), privacy.delta)
    epsilon = epsilon_of(mechanism, result.noise_multiplier)
    return {
        "averaging": "uniform",
        "fraction": source.cohort / population,
        "privacy": {
            "epsilon": epsilon if math.isfinite(epsilon) else None,
            "delta": privacy.delta,
            "noise_multiplier": result.noise_multiplier,
            "clip": recipe.settings.get("clip", privacy.clip),
            "population": population,
            "expected_cohort": source.cohort,
            "joining_probability": mechanism.joining if sampling == "poisson" else None,
        },
    }


def _rate_keys(source: _Source, shape: str) -> dict[str, Any]:
    recipe = source.recipe
    rounds, _, weights = recipe.rates.shape
    kinds = recipe.type_of_client
    if kinds is None:  # All clients have the same rates, so a large fleet is not listed.
        is_small = len(source.clients) * rounds * weights <= MOST_COPIES_OF_SHARED_RATES
        kinds = dict.fromkeys(source.clients if is_small else (), 0)
    count = rounds * max(len(kinds), 1) * weights
    remedy = f"Plan for fewer rounds or clients.{fewer_rates(source.result.game, weights)}"
    require_feasible(
        f"Exporting {count:,} rates", memory=count * _BYTES_A_RATE, seconds=count * Seconds.EXPORTED_RATE, remedy=remedy
    )
    rates = recipe.training.base_rate * (recipe.rates[..., 0] if shape == "scalar" else recipe.rates)
    shared = {"shared_rates": rates[:, 0].tolist()} if recipe.type_of_client is None else {}
    return shared | {"learning_rates": {name: rates[:, kind].tolist() for name, kind in kinds.items()}}
