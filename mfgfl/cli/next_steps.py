"""The command with which a report ends."""

import shlex
from pathlib import Path

from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import GridEquilibrium, ScheduleEquilibrium
from mfgfl.results.forecast import Forecast
from mfgfl.results.result import Result
from mfgfl.results.training_run import TrainingRun


def next_step(purpose: str, *arguments: str | Path) -> str:
    return f"To {purpose}: mfgfl {shlex.join(map(str, arguments))}"


def step_after(result: Result, game: list[str], saved: Path | None) -> str:
    """`game` holds the arguments that gave the game and any schedule."""
    if isinstance(result, ScheduleEquilibrium) and saved:
        return next_step("test these rates against tuned optimisers", "baselines", saved)
    if isinstance(result, ScheduleEquilibrium):
        return next_step("keep these rates for `baselines` and `export`", "solve", *game, "-o", "plan.h5")
    if isinstance(result, GridEquilibrium):
        return next_step("check the density against particles and FedAvg", "compare", *game)
    if isinstance(result, TrainingRun):
        return next_step("see how much this run varies from seed to seed", "forecast", *game)
    if isinstance(result, Forecast) and not result.check:
        return next_step("test this against real runs", "forecast", *game, "--check", "1000")
    if isinstance(result, Comparison) and saved:
        return next_step("see the density and the samples", "plot", saved, "--kind", "clouds")
    if isinstance(result, Comparison):
        return next_step("forecast a real run of this federation", "forecast", *game)
    return next_step("choose the local steps", "sweep", *game, "--verb=forecast", "--over=training.local_steps=1,5,20")
