"""What `solve` returns under `control.server` or `control.shared`."""

from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.record import stored
from mfgfl.results.tables import numbers, text_table
from mfgfl.rounding import rounded_text
from mfgfl_solvers.federated.rules import MomentumForm
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointPlan(ScheduleEquilibrium):
    """A plan for the real run, with its cohorts. It is described between rounds, when all clients hold the server's
    model: `mean` and `std` are the server's over `paths` real runs. No client chooses, so exploitability is NaN.
    """

    method: str
    """Where the search's gradients came from: "moments" or "runs"."""
    shared: bool
    plans_server: bool
    """If not, the server's numbers are those of the game's [training]."""
    cohort: int
    """The clients that train in a round."""
    objective_error: float
    start_value: float
    """The objective of the best tuned baseline that the search started from, on the same runs."""
    least_value: float | None = None
    """The objective of a server that is at the optimum from the start, without effort. None unless that is known."""
    lowest_rate: float
    highest_rate: float
    """The bounds that hold for all clients and weights at once."""

    server_step: Floats = stored("interval")
    server_momentum: Floats = stored("interval")

    def summary(self) -> dict[str, Any]:
        keys = ("method", "shared", "cohort", "objective_error", "start_value", "least_value")
        own = {key: getattr(self, key) for key in keys} | {"exploitability": None}
        own |= {"server_step": self.server_step.tolist(), "server_momentum": self.server_momentum.tolist()}
        return super().summary() | own

    def report(self) -> str:
        least = self.least_value or 0.0
        what = "objective" if self.least_value is None else "objective's excess over the optimum"
        rates = self.schedule.mean(axis=2)
        columns = (
            {"Λ": rates[:, 0]}
            if self.shared
            else {"least Λ": rates.min(axis=1), "mean Λ by share": rates @ self.share, "greatest Λ": rates.max(axis=1)}
        )
        if self.plans_server:
            columns |= {"server step": self.server_step, "momentum": self.server_momentum}
        rows = [
            [str(index), *(numbers(values[index], 3) for values in columns.values()), numbers(self.risk[index + 1], 6)]
            for index in range(self.rounds)
        ]
        return "\n".join(
            [
                f"{'' if self.converged else 'NOT CONVERGED. '}On {self.paths:,} fresh runs, the {what} is "
                f"{self.objective_value - least:.3g} ± {self.objective_error:.1g}.",
                "A tuned optimiser such as SCAFFOLD may do better: `baselines` tests that.",
                self._method_line(),
                "",
                text_table(["round", *columns, "risk after"], rows),
            ]
        )

    @property
    def exploitability_text(self) -> str:
        return "not measured"

    def _method_line(self) -> str:
        rates = "One rate for all clients" if self.shared else f"{self.shape.capitalize()} rates by client"
        source = "the forecast's moments" if self.method == "moments" else "sampled runs"
        return f"{rates}, planned for cohorts of {self.cohort:,} from {source} ({rounded_text(self.seconds)} s)."


def is_shared(result: Equilibrium) -> TypeGuard[JointPlan]:
    return isinstance(result, JointPlan) and result.shared


def server_steps(result: Equilibrium) -> MomentumForm:
    """The game's own server only averages."""
    if isinstance(result, JointPlan):
        return MomentumForm(result.server_step, result.server_momentum)
    return MomentumForm(np.ones(1), np.zeros(1))
