"""What `solve` returns."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mfgfl.results.record import stored
from mfgfl.results.result import Result
from mfgfl.results.tables import names_and_numbers, numbers, small_number, text_table
from mfgfl.rounding import rounded_text
from mfgfl_solvers.runtime.arrays import Floats, Integers

ESTIMATED = ("cost", "final_mean", "final_std")
_SUMMARY_KEYS = (
    *("engine", "objective", "aggregation", "converged", "iterations", "residual", "tolerance", "exploitability"),
    *("exploitability_error", "types", "parameters", "share", "cost", "final_mean", "final_std", "final_server"),
    *("final_risk", "nash_cost", "price_of_anarchy", "clustering_error", "seconds"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equilibrium(Result):
    """A solved game, which `solve` returns.

    At the end of a round, weights and densities are those just before the averaging, and rates and values are those
    just after. For a table, the weights are those of the standardised features.
    """

    group_name: ClassVar[str] = "equilibrium"

    engine: str
    objective: str
    aggregation: str
    converged: bool
    tolerance: float
    exploitability: float
    """What a client would gain by its best response, averaged by share."""
    exploitability_error: float | None = None
    """The standard error of `exploitability`, where it is sampled."""
    nash_cost: float | None = None
    """Beside a social plan: the mean cost of selfish clients in the same game."""
    seconds: float
    """The time for solving alone, with compilation on a first run."""
    steps: int
    """The number of time steps."""
    rounds: int
    """The number of rounds, or 0 under `continuous`."""

    time: Floats = stored("time")
    types: tuple[str, ...] = stored("type", name="type")
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    share: Floats = stored("type")
    """α, each type's share."""
    cost: Floats = stored("type")
    """J, each type's expected cost."""
    mean: Floats = stored("time", "type", "parameter")
    """The mean of the clients' weights."""
    std: Floats = stored("time", "type", "parameter")
    """The standard deviation of the clients' weights."""
    mean_rate: Floats = stored("time", "type", "parameter")
    """The mean of Λ."""
    rate_std: Floats = stored("time", "type", "parameter")
    """The standard deviation of Λ."""
    server: Floats = stored("time", "parameter")
    """w̄, the server's weights."""
    mean_gradient: Floats = stored("time", "parameter")
    """m, the federation's mean gradient."""
    risk: Floats = stored("time")
    """The pooled risk L* at the server's weights."""
    running_loss: Floats = stored("time", "type")
    """Each type's mean loss F."""
    residuals: Floats = stored("iteration", name="residual")
    """The residual of each iteration."""

    step_time: Floats = stored("step_time")
    field_gradient: Floats = stored("step_time", "parameter")
    """The m that the policy responds to, at every step. A schedule's is 0 where costs are sampled and β = 0, since
    nothing uses it."""
    field_server: Floats = stored("step_time", "parameter")
    """The w̄ that the policy responds to, at every step."""

    clients: tuple[str, ...] | None = stored("client", name="client", optional=True)
    client_type: Integers | None = stored("client", optional=True)
    """With `data.types`: each client's type, or −1 if it has no training rows."""
    clustering_error: float | None = None
    """With `data.types`: the share of the gradients' variance that lies within types."""

    classes: tuple[str, ...] | None = stored("class", name="class", optional=True)
    """A classifier's labels, in the order of its targets 0, 1, …"""
    features: tuple[str, ...] | None = stored("feature", name="feature", optional=True)
    feature_mean: Floats | None = stored("feature", optional=True)
    feature_scale: Floats | None = stored("feature", optional=True)
    """The model's input is (the table's value − mean) / scale."""

    cost_error: Floats | None = stored("type", optional=True)
    """The estimated discretisation error of `cost`. The next two are those of the final moments."""
    final_mean_error: Floats | None = stored("type", "parameter", optional=True)
    final_std_error: Floats | None = stored("type", "parameter", optional=True)

    @property
    def price_of_anarchy(self) -> float | None:
        """Selfish clients' mean cost over that of a social plan, or None unless both are positive."""
        planned = float(self.share @ self.cost)
        return self.nash_cost / planned if self.nash_cost and min(planned, self.nash_cost) > 0 else None

    @property
    def iterations(self) -> int:
        return len(self.residuals)

    @property
    def residual(self) -> float:
        return float(self.residuals[-1])

    @property
    def final_mean(self) -> Floats:
        return self.mean[-1]

    @property
    def final_std(self) -> Floats:
        return self.std[-1]

    @property
    def final_server(self) -> Floats:
        return self.server[-1]

    @property
    def final_risk(self) -> float:
        return float(self.risk[-1])

    def summary(self) -> dict[str, Any]:
        summary = {key: value for key, value in self._plain(*_SUMMARY_KEYS).items() if value is not None}
        if self.cost_error is not None:
            summary["discretisation_error"] = {key: getattr(self, f"{key}_error").tolist() for key in ESTIMATED}
        return summary | super().summary()

    def report(self) -> str:
        iterations = f"{self.iterations} iteration{'s' * (self.iterations > 1)}"
        status = f"Converged in {iterations}" if self.converged else f"NOT CONVERGED after {iterations}"
        columns = {"share": self.share, "cost": self.cost, **self._report_columns()}
        rows = [[name, *(numbers(values[kind]) for values in columns.values())] for kind, name in enumerate(self.types)]
        answer = (
            f"The server's risk goes from {self.risk[0]:.6g} to {self.final_risk:.6g}, and it ends at "
            f"{names_and_numbers(self.parameters, self.final_server)}."
        )
        lines = [
            answer if self.converged else f"NOT CONVERGED. {answer}",
            "",
            text_table(["type", *columns], rows),
            "",
            f"{status} ({rounded_text(self.seconds)} s): {self._residual_text()}, "
            f"exploitability {self.exploitability_text}.",
            self._method_line(),
        ]
        if (data := self.game.data) and data.standardize and data.features != ():
            lines.append("These weights are those of the standardised features.")
        if self.objective != "nash":
            lines.append(
                "A plan is no equilibrium: its exploitability is what a selfish client would gain by leaving it."
            )
        if self.price_of_anarchy is not None:
            lines.append(
                f"Price of anarchy: {self.price_of_anarchy:.5f}. Selfish clients would pay {self.nash_cost:.6g} on "
                f"average, and these pay {self.share @ self.cost:.6g}."
            )
        if self.clustering_error is not None and self.clients:
            lines.append(
                f"{len(self.clients)} clients form {len(self.types)} types, which lose {self.clustering_error:.1%} "
                "of the variance of their gradients."
            )
        if errors := self.summary().get("discretisation_error"):
            sizes = (f"{np.max(error):.1e} in {key.replace('_', ' ')}" for key, error in errors.items())
            lines.append(f"Estimated discretisation error: {', '.join(sizes)}.")
        return "\n".join(lines)

    @property
    def exploitability_text(self) -> str:
        if self.exploitability_error:
            return f"{self.exploitability:.1e} ± {self.exploitability_error:.0e}"
        return small_number(self.exploitability, beside=self.cost)

    def _residual_text(self) -> str:
        return f"residual {self.residual:.1e}"

    def _report_columns(self) -> dict[str, Floats]:
        return {"final mean": self.final_mean, "final std": self.final_std}

    @abstractmethod
    def _method_line(self) -> str: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScheduleEquilibrium(Equilibrium):
    """Schedules Λ(t), constant within each round or interval."""

    shape: str
    paths: int
    """The sample paths of one draw, or 0 if the costs are exact."""
    sampling_error: float | None = None
    """The largest standard error of a final mean."""
    objective_value: float
    """What the planner minimised, or for `nash` the clients' mean cost."""

    interval: Floats = stored("interval")
    """The time at which each interval starts."""
    schedule: Floats = stored("interval", "type", "parameter")
    """Λ in each interval."""

    def summary(self) -> dict[str, Any]:
        own = self._plain("shape", "paths", "objective_value")
        if self.paths:
            own["sampling_error"] = self.sampling_error
        return {**super().summary(), **own, "intervals": len(self.schedule)}

    def report(self) -> str:
        lines = [super().report()]
        if self.sampling_error is not None:
            lines.append(f"The means are sampled, with standard errors up to {self.sampling_error:.0e}.")
        if self.objective == "server":
            lines.append(f"With the noise of single runs, the expected objective is {self.objective_value:.6g}.")
        return "\n".join(lines)

    def _residual_text(self) -> str:
        return "no gain left beyond sampling error" if self.paths and not self.residual else super()._residual_text()

    def _report_columns(self) -> dict[str, Floats]:
        rates = self.schedule.mean(axis=2)
        columns = {"first Λ": rates[0], "mean Λ": rates.mean(axis=0), "last Λ": rates[-1]}
        return columns | (super()._report_columns() if len(self.parameters) == 1 else {})

    def _method_line(self) -> str:
        pieces = f"{len(self.schedule)} {'rounds' if self.aggregation == 'rounds' else 'intervals'}"
        method = f"draws of {self.paths} sample paths" if self.paths else "exact costs"
        return (
            f"{self.objective.capitalize()} schedules by the schedule engine: {self.shape} rates for {pieces} and "
            f"{len(self.parameters)} weight{'s' * (len(self.parameters) > 1)}, from {method}."
        )
