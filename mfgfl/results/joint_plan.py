"""What `solve` returns when it plans a real run."""

from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.record import stored
from mfgfl.results.result import PrivateResult
from mfgfl.results.tables import numbers, text_table
from mfgfl.rounding import rounded_text
from mfgfl_solvers.federated.forms import AVERAGING, MomentumForm
from mfgfl_solvers.planning.plan import SERVER_CONSTANTS
from mfgfl_solvers.runtime.arrays import Floats

_MOST_PRINTED_ROUNDS = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointPlan(ScheduleEquilibrium, PrivateResult):
    """A plan for the real run, with its cohorts. It is described between rounds, when all clients hold the server's
    model: `mean` and `std` are the server's over `paths` real runs. No client chooses, so exploitability is NaN.
    """

    method: str
    """Where the search's gradients came from: "moments" or "runs", or "constants" if there were none."""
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
    server_momentum: Floats | None = stored("interval", optional=True)
    """None for a server rule of the user's that tunes no such constant."""
    setting_names: tuple[str, ...] | None = stored("setting", name="setting", optional=True)
    setting_values: Floats | None = stored("setting", name="setting_value", optional=True)
    """The algorithm's other constants that were tuned, such as FedAdam's `server_epsilon`."""

    @property
    def algorithm(self) -> str:
        """The name of the algorithm that the plan is for."""
        return self.game.training.algorithm_name

    @property
    def carries_algorithm(self) -> bool:
        """A plan of plain SGD and a server with momentum needs no more, and also fits other games' client rules."""
        plain = ("fedsgd", "fedavg", "fedavgm") if self.plans_server else ("fedsgd", "fedavg")
        return self.game.training.algorithm not in plain

    @property
    def settings(self) -> dict[str, float]:
        """The tuned constants that hold for all rounds."""
        values = [] if self.setting_values is None else self.setting_values.tolist()
        return dict(zip(self.setting_names or (), values, strict=True))

    @property
    def constants(self) -> dict[str, Floats]:
        """All that the plan chose but its rates, each by round or for all rounds."""
        by_round = {name: getattr(self, name) for name in SERVER_CONSTANTS if self.plans_server}
        for_all_rounds = {key: np.array([own]) for key, own in self.settings.items()}
        return {name: own for name, own in by_round.items() if own is not None} | for_all_rounds

    def summary(self) -> dict[str, Any]:
        keys = ("algorithm", "settings", "method", "shared", "cohort", "objective_error", "start_value", "least_value")
        server = self._plain(*SERVER_CONSTANTS)
        return super().summary() | self._plain(*keys) | {"exploitability": None} | server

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
            columns["server step"] = self.server_step
        if self.plans_server and self.server_momentum is not None:
            columns["momentum"] = self.server_momentum
        rival = "FedAdam" if self.algorithm == "scaffold" or self.privacy else "SCAFFOLD"
        settings = ", ".join(f"{key} {value:.3g}" for key, value in self.settings.items())
        rows = [
            [str(index), *(numbers(values[index], 3) for values in columns.values()), numbers(self.risk[index + 1], 6)]
            for index in np.unique(np.linspace(0, self.rounds - 1, _MOST_PRINTED_ROUNDS).round().astype(int))
        ]
        lines = [
            f"{'' if self.converged else 'NOT CONVERGED. '}On {self.paths:,} fresh runs, the {what} is "
            f"{self.objective_value - least:.3g} ± {self.objective_error:.1g}.",
            f"A tuned optimiser such as {rival} may do better: `baselines` tests that.",
            self._method_line() + f" Tuned too: {settings}." * bool(settings),
            "",
            text_table(["round", *columns, "risk after"], rows),
        ]
        return self.with_privacy_line("\n".join(lines))

    @property
    def exploitability_text(self) -> str:
        return "not measured"

    def _method_line(self) -> str:
        rates = "One rate for all clients" if self.shared else f"{self.shape.capitalize()} rates by client"
        rates += f" of {self.algorithm}" * self.carries_algorithm
        source = {"moments": "the forecast's moments", "runs": "sampled runs", "constants": "trials"}[self.method]
        return f"{rates}, planned for cohorts of {self.cohort:,} from {source} ({rounded_text(self.seconds)} s)."


def is_shared(result: Equilibrium) -> TypeGuard[JointPlan]:
    return isinstance(result, JointPlan) and result.shared


def server_steps(result: Equilibrium) -> MomentumForm:
    """The game's own server only averages."""
    if isinstance(result, JointPlan):
        assert result.server_momentum is not None
        return MomentumForm(result.server_step, result.server_momentum)
    return AVERAGING
