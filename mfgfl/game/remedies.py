"""Advice that names only the settings that a game can still change."""

import numpy as np

from mfgfl.game.game import Game


def less_work(game: Game, cohort: int, *others: str) -> str:
    """Advice for a run that would take too long with `cohort` clients a round. `others` are more keys to lower."""
    training = game.training
    can_fall = {
        "training.rounds": game.round_count > 1,
        "training.local_steps": training.steps_per_round > 1 and not training.epochs,
        "training.cohort" if training.cohort else "training.fraction": cohort > 1,
    }
    return _lower([*others, *(key for key, can in can_fall.items() if can)])


def fewer_rates(game: Game, weights: int) -> str:
    """Advice to plan one rate for all weights, with a leading space. It is "" if the game does so already."""
    has_rates_by_weight = game.control.shape == "diagonal" and weights > 1 and not game.control.shared
    return ' Or set control.shape = "scalar".' * has_rates_by_weight


def shorter_steps(game: Game) -> str:
    """Advice for training that diverges even at the lowest rates."""
    return _lower(["control.min"] * bool(np.max(game.control.min) > 0) + ["training.step"])


def _lower(keys: list[str]) -> str:
    if not keys:
        return "Use fewer clients or weights."
    *first, last = keys
    return f"Lower {', '.join(first)} or {last}." if first else f"Lower {last}."
