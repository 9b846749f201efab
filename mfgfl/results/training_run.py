"""What `train` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mfgfl.errors import InputError, suggest
from mfgfl.figures.choices import FigureChoices
from mfgfl.results.record import stored
from mfgfl.results.result import Result
from mfgfl.results.tables import numbers, text_table
from mfgfl_solvers.runtime.arrays import Floats, Integers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainingRun(Result):
    """A federated run. Round 0 is the start. A game by formula has no rows, and so no scores."""

    group_name: ClassVar[str] = "training"

    algorithm: str
    diverged: bool
    """If so, the last round is the one in which it did."""
    seconds: float
    clients: tuple[str, ...] = stored("client", name="client")
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    server: Floats = stored("round", "parameter")
    steps_so_far: Integers = stored("round")
    risk: Floats = stored("round")
    risk_variance: Floats = stored("round")
    risk_worst_tenth: Floats = stored("round")
    client_risk: Floats = stored("client")
    coefficient_names: tuple[str, ...] = stored("coefficient", name="coefficient")
    coefficient_values: Floats = stored("coefficient", name="coefficient_value")
    splits: tuple[str, ...] | None = stored("split", name="split", optional=True)
    metrics: tuple[str, ...] | None = stored("metric", name="metric", optional=True)
    score: Floats | None = stored("round", "split", "metric", optional=True)
    score_variance: Floats | None = stored("round", "split", "metric", optional=True)
    score_worst_tenth: Floats | None = stored("round", "split", "metric", optional=True)
    client_score: Floats | None = stored("client", "split", "metric", optional=True)

    @property
    def final_server(self) -> Floats:
        return self.server[-1]

    @property
    def final_risk(self) -> float:
        return float(self.risk[-1])

    @property
    def steps(self) -> int:
        """The local steps of all clients together."""
        return int(self.steps_so_far[-1])

    @property
    def coefficients(self) -> dict[str, float]:
        """The final model in the table's own units."""
        return dict(zip(self.coefficient_names, self.coefficient_values.tolist(), strict=True))

    def history(self, metric: str, split: str = "test", statistic: str = "pooled") -> Floats:
        """A metric by round: "pooled" over all rows, or its "variance" or "worst_tenth" over the clients."""
        arrays = {"pooled": self.score, "variance": self.score_variance, "worst_tenth": self.score_worst_tenth}
        splits, metrics = self.splits or (), self.metrics or ()
        if self.score is None:
            raise InputError("A game by formula has no rows to score. Use the run's `risk`.")
        for kind, name, known in (
            ("metric", metric, metrics),
            ("split", split, splits),
            ("statistic", statistic, arrays),
        ):
            if name not in known:
                raise InputError(f"This run has no {kind} '{name}'. {suggest(name, known)}")
        return np.asarray(arrays[statistic])[:, splits.index(split), metrics.index(metric)]

    def summary(self) -> dict[str, Any]:
        def finals(split: str, statistic: str) -> dict[str, float]:
            return {metric: float(self.history(metric, split, statistic)[-1]) for metric in self.metrics or ()}

        splits = self.splits or ()
        spread = {
            statistic: {"risk": float(risk[-1]), **{split: finals(split, statistic) for split in splits}}
            for statistic, risk in (("variance", self.risk_variance), ("worst_tenth", self.risk_worst_tenth))
        }
        return {
            "algorithm": self.algorithm,
            "diverged": self.diverged,
            "rounds": self.risk.size - 1,
            "parameters": list(self.parameters),
            "final_server": self.final_server.tolist(),
            "coefficients": self.coefficients,
            "risk": self.risk.tolist(),
            "final_risk": self.final_risk,
            "clients": list(self.clients),
            "client_risk": self.client_risk.tolist(),
            "train": None,
            "test": None,
            **{split: finals(split, "pooled") for split in splits},
            **spread,
            "steps": self.steps,
            "seconds": self.seconds,
            **super().summary(),
        }

    def report(self) -> str:
        rounds, clients = self.risk.size - 1, len(self.clients)
        outcome = f"DIVERGED in round {rounds:,}" if self.diverged else f"{rounds:,} round{'s' * (rounds != 1)}"
        heading = (
            f"{self.algorithm} on {clients:,} client{'s' * (clients != 1)}: {outcome}, "
            f"{self.steps:,} local steps in {self.seconds:.3g} s"
        )
        figures = [("risk", self.risk[0], self.risk[-1], self.risk_variance[-1], self.risk_worst_tenth[-1])]
        splits = self.splits or ()
        for split in [split for split in splits if split.endswith("test")] or splits:
            for metric in self.metrics or ():
                pooled, variance, worst = (
                    self.history(metric, split, s) for s in ("pooled", "variance", "worst_tenth")
                )
                figures.append((f"{split.replace('_', ' ')} {metric}", pooled[0], pooled[-1], variance[-1], worst[-1]))
        rows = [
            [name, *("undefined" if np.isnan(value) else numbers(value) for value in values)]
            for name, *values in figures
        ]
        coefficients = [[name, numbers(value, 6)] for name, value in self.coefficients.items()]
        return "\n\n".join(
            [
                heading,
                text_table(["", "start", "final", "variance over clients", "worst tenth"], rows),
                text_table(["coefficient", "value"], coefficients),
            ]
        )

    def _draw(self, choices: FigureChoices) -> "Figure":
        from mfgfl.figures.training import draw_training

        return draw_training(self, choices)
