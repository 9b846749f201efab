"""What `solve` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mfgfl.results.record import stored
from mfgfl.results.result import Result
from mfgfl.results.tables import names_and_numbers, numbers, small_number, text_table
from mfgfl_solvers.arrays import Floats, Integers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equilibrium(Result):
    """A solved game. Its arrays are those of the HDF5 group `equilibrium`, which docs/results.md describes."""

    group_name: ClassVar[str] = "equilibrium"

    engine: str
    objective: str
    aggregation: str
    converged: bool
    tolerance: float
    exploitability: float
    seconds: float
    steps: int

    time: Floats = stored("time")
    types: tuple[str, ...] = stored("type", name="type")
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    share: Floats = stored("type")
    cost: Floats = stored("type")
    mean: Floats = stored("time", "type", "parameter")
    std: Floats = stored("time", "type", "parameter")
    mean_rate: Floats = stored("time", "type", "parameter")
    rate_std: Floats = stored("time", "type", "parameter")
    server: Floats = stored("time", "parameter")
    mean_gradient: Floats = stored("time", "parameter")
    risk: Floats = stored("time")
    running_loss: Floats = stored("time", "type")
    residuals: Floats = stored("iteration", name="residual")

    step_time: Floats = stored("step_time")
    field_gradient: Floats = stored("step_time", "parameter")
    field_server: Floats = stored("step_time", "parameter")

    clients: tuple[str, ...] | None = stored("client", name="client", optional=True)
    client_type: Integers | None = stored("client", optional=True)
    clustering_error: float | None = None

    w1: Floats | None = stored("w1", optional=True)
    w2: Floats | None = stored("w2", optional=True)
    w3: Floats | None = stored("w3", optional=True)
    value: Floats | None = stored("time", "type", "w*", optional=True)
    density: Floats | None = stored("time", "type", "w*", optional=True)
    policy: Floats | None = stored("time", "type", "parameter", "w*", optional=True)

    window_origin: Floats | None = stored("time", "type", "parameter", optional=True)
    window_spacing: Floats | None = stored("time", "type", "parameter", optional=True)
    window_density: Floats | None = stored("time", "type", "i*", optional=True)

    compared_time: Floats | None = stored("compared_time", optional=True)
    marginal_origin: Floats | None = stored("compared_time", "type", "parameter", optional=True)
    marginal_spacing: Floats | None = stored("compared_time", "type", "parameter", optional=True)
    marginal_mass: Floats | None = stored("compared_time", "type", "parameter", "cell", optional=True)

    cost_error: Floats | None = stored("type", optional=True)
    final_mean_error: Floats | None = stored("type", "parameter", optional=True)
    final_std_error: Floats | None = stored("type", "parameter", optional=True)

    @property
    def axes(self) -> tuple[Floats, ...]:
        """The grid's nodes along each weight."""
        return tuple(axis for axis in (self.w1, self.w2, self.w3) if axis is not None)

    @property
    def round_ends(self) -> Floats:
        """The times of the averagings, if there are any."""
        return self.compared_time if self.aggregation == "rounds" and self.compared_time is not None else np.empty(0)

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
        keys = (
            "engine objective aggregation converged iterations residual exploitability types parameters cost "
            "final_mean final_std final_server final_risk clustering_error seconds warnings"
        )
        summary = {key: np.asarray(value).tolist() for key in keys.split() if (value := getattr(self, key)) is not None}
        if self.axes:
            summary["grid"] = {
                "bounds": [axis[[0, -1]].tolist() for axis in self.axes],
                "points": [axis.size for axis in self.axes],
                "steps": self.steps,
                "windows": self.window_density is not None,
            }
        if self.cost_error is not None:
            estimated = ("cost", "final_mean", "final_std")
            summary["discretisation_error"] = {key: getattr(self, f"{key}_error").tolist() for key in estimated}
        return summary

    def report(self) -> str:
        sweeps = f"{self.iterations} sweep{'s' * (self.iterations > 1)}"
        status = f"Converged in {sweeps}" if self.converged else f"NOT CONVERGED after {sweeps}"
        rows = [
            [name, *(numbers(values[kind]) for values in (self.share, self.cost, self.final_mean, self.final_std))]
            for kind, name in enumerate(self.types)
        ]
        lines = [
            f"{status} ({self.seconds:.2g} s): residual {self.residual:.1e}, exploitability {small_number(self.exploitability, self.cost)}.",
            self._method_line(),
            "",
            text_table(["type", "share", "cost", "final mean", "final std"], rows),
            "",
            f"The server ends at {names_and_numbers(self.parameters, self.final_server)}, with risk "
            f"{self.final_risk:.6g} (from {self.risk[0]:.6g}).",
        ]
        if self.clustering_error is not None and self.clients:
            lines.append(
                f"{len(self.clients)} clients form {len(self.types)} types, which lose {self.clustering_error:.1%} "
                "of the variance of their gradients."
            )
        if errors := self.summary().get("discretisation_error"):
            sizes = (f"{np.max(error):.1e} in {key.replace('_', ' ')}" for key, error in errors.items())
            lines.append(f"Estimated discretisation error: {', '.join(sizes)}.")
        return "\n".join(lines)

    def _method_line(self) -> str:
        box = " × ".join(f"[{axis[0]:.3g}, {axis[-1]:.3g}]" for axis in self.axes)
        windows = ", densities in moving windows" * (self.window_density is not None)
        return f"Grid: {' × '.join(str(axis.size) for axis in self.axes)} points on {box}, {self.steps} steps{windows}."

    def plot(self, kind: str = "overview") -> "Figure":
        """`kind` is "overview", or one of its parts: "rates", "density", "policy", "risk" or "convergence"."""
        from mfgfl.figures.layout import draw

        return draw(kind, self, None)
