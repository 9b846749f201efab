"""A result's rates in FedAvg's terms: by client, and by round."""

from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats


def equilibrium_of(result: Any, verb: str) -> Equilibrium:
    if not isinstance(result, Equilibrium | Comparison):
        raise InputError(f"{verb} takes a result of solve, not {type(result).__name__}. Read a file with load.")
    return result.equilibrium if isinstance(result, Comparison) else result


def type_by_client(result: Equilibrium) -> dict[str, int]:
    """A client with no training rows has −1."""
    if result.clients is None or result.client_type is None:
        return {name: kind for kind, name in enumerate(result.types)}
    return dict(zip(result.clients, result.client_type.tolist(), strict=True))


def added_rate(result: Equilibrium) -> float:
    """Under `continuous` a client also follows the mean gradient at the rate β, so FedAvg gets Λ + β."""
    return result.game.dynamics.coupling if result.aggregation == "continuous" else 0.0


def rates_by_round(result: ScheduleEquilibrium, game: Game) -> Floats:
    """(round, type, weight), with one weight for all if the shape is scalar."""
    rates = result.schedule[..., :1] if result.shape == "scalar" else result.schedule
    if result.aggregation == "rounds":
        return rates
    edges = np.arange(game.round_count + 1) * game.round_length
    ends = np.append(result.interval[1:], np.inf)  # The last round may pass the horizon.
    overlap = np.minimum(edges[1:, None], ends) - np.maximum(edges[:-1, None], result.interval)
    overlap = np.maximum(overlap, 0.0)
    return np.tensordot(overlap / overlap.sum(axis=1, keepdims=True), rates, axes=1) + added_rate(result)


def replay_warnings(result: Equilibrium) -> list[str]:
    """The result's own, which hold for its rates wherever they go, and those of running them."""
    found = list(result.warnings)
    if not result.converged:
        found.append(Code.LAST_ITERATE("The result did not converge, so these rates are only its last iterate."))
    if result.aggregation == "continuous":
        averaged = ", averaged over each round" * isinstance(result, ScheduleEquilibrium)
        found.append(
            Code.ADDED_RATE(
                f'The result was solved under aggregation = "continuous", so FedAvg runs at Λ + β, with '
                f"β = {added_rate(result):g}{averaged}."
            )
        )
    return found
