"""Advice that names only the settings that a game can still change."""

import numpy as np

from mfgfl.game.game import Game


def fewer_rates(game: Game, weights: int) -> str:
    """Advice to plan one rate for all weights, with a leading space. It is "" if the game does so already."""
    has_rates_by_weight = game.control.shape == "diagonal" and weights > 1 and not game.control.shared
    return ' Or set control.shape = "scalar".' * has_rates_by_weight


def shorter_steps(game: Game) -> str:
    """Advice for training that diverges even at the lowest rates."""
    return "Lower control.min or training.step." if np.max(game.control.min) > 0 else "Lower training.step."


def lower_rates(game: Game) -> str:
    """Advice for a run that diverges. Under privacy the server's noise may be the cause, which no local rate cures."""
    quieter = " If the privacy noise is the cause, lower privacy.clip or training.server_step, or use larger cohorts."
    return "Lower training.step, or the schedule's rates." + quieter * bool(game.privacy)
