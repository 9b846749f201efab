"""The games on which `tune` is measured. Each holds out a quarter of its rows, or InstEval 15% of its students."""

from collections.abc import Callable
from importlib.util import find_spec

import mfgfl
from harness.options import Options, case, own_game
from harness.rows import Skipped

_TEST = {"fraction": 0.25}
_TRAINING = {"rounds": 20, "local_steps": 5, "step": 0.02, "batch": 8, "fraction": 0.3}
_TABLES = {
    "heart": {"client": "hospital", "target": "disease", "model": "logistic"},
    "nba": {"client": "team", "target": "win_pct", "features": ["fg3_pct", "fg3a", "fg_pct", "tov", "ast", "oreb"]},
    "radon": {"client": "county", "target": "log.radon", "features": ["basement", "uranium"]},
    "contraception": {
        "client": "district",
        "target": "use",
        "features": ["age", "urban", "livch"],
        "model": "logistic",
    },
    "chem97": {"client": "school", "target": "score", "features": ["gcsescore", "gender", "age"]},
}
_COHORTS = {"heart": {"training.fraction": 1.0}, "chem97": {"training.cohort": 20}}
# For the columns as they are in the file: a step that is safe for the largest.
_RAW_STEPS = {"heart": 1e-5, "nba": 1e-4}

UNLIKE_SCALES = ("heart, unscaled", "nba, unscaled", "insteval")
SMALL = ("wide", *_TABLES, "heart, unscaled", "nba, unscaled", "leaf_synthetic")


def tuning_game(name: str, options: Options) -> mfgfl.Game:
    own: dict[str, Callable[[Options], mfgfl.Game]] = {
        "wide": _wide,
        "leaf_synthetic": _leaf,
        "insteval": _insteval,
        "digits": _digits,
    }
    game = own[name](options) if name in own else _table(name, options)
    return game.updated(options.size({}, {"training.rounds": 1, "training.local_steps": 1}))


def _table(name: str, options: Options) -> mfgfl.Game:
    table, _, is_unscaled = name.partition(", ")
    data = {"file": options.table(f"{table}.csv"), "test": _TEST, "standardize": not is_unscaled, **_TABLES[table]}
    game = mfgfl.Game(data=data, training=_TRAINING).updated(_COHORTS.get(table, {}))
    return game.updated({"training.step": _RAW_STEPS[table]}) if is_unscaled else game


def _wide(options: Options) -> mfgfl.Game:
    return mfgfl.load_game(case("wide"))


def _leaf(options: Options) -> mfgfl.Game:
    data = {"file": options.table("leaf_synthetic.json"), "model": "softmax", "test": _TEST}
    return mfgfl.Game(data=data, training=_TRAINING)


def _insteval(options: Options) -> mfgfl.Game:
    settings = {"data.file": str(options.table("insteval.csv")), "data.test.by": "client", "training.rounds": 40}
    return mfgfl.load_game(own_game("insteval"), settings)


def _digits(options: Options) -> mfgfl.Game:
    if not find_spec("torch"):
        raise Skipped("The network on digits needs PyTorch.")
    from experiments.baselines.plans import digits_game

    planned = digits_game(options.data)
    return mfgfl.Game(data=planned.data, training=planned.training).updated({"data.test": _TEST})
