"""Optuna's TPE over `mfgfl.train`, with the algorithms and the constants that `tune` has, for a given CPU time.

It has a fifth of the training rows for validation, and a fresh seed for each trial. The table is read once, and only
the last round is scored. Its rates reach a thousand times to either side of the game's own.
"""

import math
import time

import numpy as np
import optuna

import mfgfl
from mfgfl.data.loading import LoadedData, load_federation

_ALGORITHMS = ("fedavg", "fedprox", "fedavgm", "fedadam", "scaffold")


def tuned_by_optuna(game: mfgfl.Game, seconds: float) -> tuple[dict[str, object], np.ndarray, int]:
    """The best trial's settings of the game, its Λ by round, and the number of trials."""
    started = time.process_time()
    validation = {"fraction": 0.2, "by": game.data.test.by}
    own = game.updated({"data.validation": validation, "training.score_every": game.round_count})
    own = own.updated({"data": LoadedData.of(own.data, load_federation(own.data))})

    def loss(trial: optuna.Trial) -> float:
        settings, rates = _suggested(trial, game)
        try:
            return mfgfl.train(own.updated(settings | {"training.seed": trial.number}), rates).final_risk
        except mfgfl.NotConverged:
            return math.inf

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial({"algorithm": "fedavg", "first": 1.0, "decay": 1.0, "server_step": 1.0})
    while not study.trials or time.process_time() - started < seconds:
        study.optimize(loss, n_trials=1)
    return *_suggested(optuna.trial.FixedTrial(study.best_params), game), len(study.trials)


def _suggested(trial: optuna.Trial, game: mfgfl.Game) -> tuple[dict[str, object], np.ndarray]:
    algorithm = trial.suggest_categorical("algorithm", _ALGORITHMS)
    first = trial.suggest_float("first", 1e-3, 1e3, log=True)
    last = first * trial.suggest_float("decay", 1e-2, 3.0, log=True)
    settings = {"algorithm": algorithm}
    if algorithm == "fedadam":
        settings["server_step"] = trial.suggest_float("adam_step", 1e-3, 30.0, log=True)
        settings["server_epsilon"] = trial.suggest_float("server_epsilon", 1e-4, 1.0, log=True)
    else:
        settings["server_step"] = trial.suggest_float("server_step", 0.1, 30.0, log=True)
    if algorithm in ("fedavgm", "fedadam"):
        settings["server_momentum"] = 1 - trial.suggest_float("friction", 0.01, 1.0, log=True)
    if algorithm == "fedprox":
        settings["proximal"] = trial.suggest_float("pull", 0.01, 10.0, log=True) / (first * game.round_length)
    return {f"training.{key}": value for key, value in settings.items()}, np.geomspace(first, last, game.round_count)
