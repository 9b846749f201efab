"""The baselines, each a family of runs with one or two numbers to tune."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfgfl.problem.population import build_population
from mfgfl.replay.solved_rates import added_rate
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.training.schedules import Schedule, rate_table
from mfgfl.training.setup import algorithm_of
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.runtime.arrays import Floats

# From the first rate, the last, and the share of the way between them.
DECAYS: dict[str, Callable[[float, float, Floats], Floats]] = {
    "cosine": lambda first, last, way: last + (first - last) * (1 + np.cos(np.pi * way)) / 2,
    "1/t": lambda first, last, way: first / (1 + (first / last - 1) * way),
    "exponential": lambda first, last, way: first * (last / first) ** way,
}
_RATE_RANGE = 1e-4
_SERVER_STEPS = (0.03, 30.0)


@dataclass(frozen=True)
class BaselineFamily:
    ranges: dict[str, tuple[float, float]]
    """Each setting's least and greatest value, both positive."""
    build: Callable[..., Schedule]
    """From the settings, by name."""


def baseline_families(result: Equilibrium, trainer: Trainer) -> dict[str, BaselineFamily]:
    """Their rates keep to the bounds that the result was solved within, client by client."""
    population, added = trainer.population, added_rate(result)
    solved = build_population(result.game, population.layout)
    place = {name: index for index, name in enumerate(solved.names)}
    order = [place[name] for name in population.names] if place.keys() == set(population.names) else slice(None)
    boxes, columns = np.unique(np.stack([solved.lowest_rate, solved.highest_rate], 1)[order], True, True, axis=0)[::2]
    lowest, highest = boxes[:, 0] + added, boxes[:, 1] + added
    top = max(float(highest.max()), np.finfo(float).eps)
    rates, way = (max(float(lowest.min()), _RATE_RANGE * top), top), np.linspace(0, 1, trainer.game.round_count)

    def following(by_round: Floats, server_step: float | None = None, leaves_at: Floats | None = None) -> Schedule:
        rates = rate_table(np.clip(by_round[:, None, None], lowest, highest), columns.ravel())
        training = trainer.game.training.model_copy(update={"server_step": server_step})
        return Schedule(rates, algorithm_of(training) if server_step else None, leaves_at)

    def decaying(shape: str, leaves_at: Floats | None = None) -> BaselineFamily:
        return BaselineFamily(
            {"first": rates, "last": rates},
            lambda first, last: following(DECAYS[shape](first, last, way), leaves_at=leaves_at),
        )

    families = {
        "constant": BaselineFamily({"rate": rates}, lambda rate: following(np.array([rate]))),
        **{shape: decaying(shape) for shape in DECAYS},
        "server step": BaselineFamily(
            {"rate": rates, "server_step": _SERVER_STEPS},
            lambda rate, server_step: following(np.array([rate]), server_step),
        ),
    }
    leaves_at = np.full(len(population.names), np.inf)
    for client, fault in reversed(population.faults):
        leaves_at[client] = (
            np.ceil(fault.time / trainer.game.training.step - 1e-9) // trainer.game.training.steps_per_round
        )
    if leaves_at.min() < trainer.game.round_count:
        families["drop faulty"] = decaying("exponential", leaves_at)
    return families
