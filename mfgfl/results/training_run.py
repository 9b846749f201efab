"""What `train` returns."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mfgfl.errors import InputError, suggest
from mfgfl.results.record import stored
from mfgfl.results.result import PrivateResult
from mfgfl.results.tables import counted, numbers, paragraph, text_table
from mfgfl.rounding import rounded_text
from mfgfl_solvers.runtime.arrays import Floats, Integers

_STATISTICS = ("pooled", "variance", "worst_tenth")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainingRun(PrivateResult):
    """One federated run, which `train` returns. Round 0 is the start. A game by formula has no scores.

    The risks and scores are NaN in the rounds that `training.score_every` skips.
    """

    group_name: ClassVar[str] = "training"

    algorithm: str
    diverged: bool
    """Whether the run diverged. If so, it ends with the round in which it did."""
    seconds: float
    """The time of the local steps, without loading, compiling or scoring."""
    clients: tuple[str, ...] = stored("client", name="client")
    held_out_clients: tuple[str, ...] | None = stored("held_out_client", name="held_out_client", optional=True)
    """The clients that were held out whole. They are not among the `clients`."""
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    server: Floats = stored("round", "parameter")
    """The server's weights. For a table, they are those of the standardised features."""
    steps_so_far: Integers = stored("round")
    """The local steps that all clients together have taken."""
    risk: Floats = stored("round")
    """L* at the server's weights: the clients' risks averaged by `data.shares`, or the loss on `data.validation`."""
    risk_variance: Floats = stored("round")
    """The variance of the clients' risks, each client counting once."""
    risk_worst_tenth: Floats = stored("round")
    """The mean risk of the worst ⌈p/10⌉ of the p clients."""
    client_risk: Floats = stored("client")
    """Each client's final risk, or NaN if it has no training rows."""
    coefficient_names: tuple[str, ...] = stored("coefficient", name="coefficient")
    coefficient_values: Floats = stored("coefficient", name="coefficient_value")
    splits: tuple[str, ...] | None = stored("split", name="split", optional=True)
    """`train`, `validation` and `test`, where there are such rows. Per-FedAvg adds `adapted_train` and the like, after
    each client takes one step of α on all its training rows. It adds none for a split of held-out clients alone."""
    metrics: tuple[str, ...] | None = stored("metric", name="metric", optional=True)
    """`mae`, `mape`, `mse` and `rmse`, or `accuracy` and `log_loss`. MAPE is in percent, and is NaN if a target is 0.
    """
    score: Floats | None = stored("round", "split", "metric", optional=True)
    """Each metric over all rows alike, without the `l2` penalty."""
    score_variance: Floats | None = stored("round", "split", "metric", optional=True)
    """The variance of each metric over the clients that have such rows, held-out clients included."""
    score_worst_tenth: Floats | None = stored("round", "split", "metric", optional=True)
    """Each metric's mean over the worst tenth of the clients."""
    client_score: Floats | None = stored("client", "split", "metric", optional=True)
    """Each client's final metrics."""
    clipped_share: Floats | None = stored("trained_round", optional=True)
    """With [privacy]: the share of each round's updates that were clipped, or 0 if there were none."""

    @property
    def privacy(self) -> dict[str, Any] | None:
        guarantee = super().privacy
        if guarantee is None or self.clipped_share is None:
            return guarantee
        return guarantee | self._plain("clipped_share")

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
        """The final model in the table's own units. Centring implies an intercept, even with `intercept = false`."""
        return dict(zip(self.coefficient_names, self.coefficient_values.tolist(), strict=True))

    def history(self, metric: str, split: str = "test", statistic: str = "pooled") -> Floats:
        """A metric by round: "pooled" over all rows, or its "variance" or "worst_tenth" over the clients."""
        arrays = dict(zip(_STATISTICS, (self.score, self.score_variance, self.score_worst_tenth), strict=True))
        splits = self.splits or ()
        metrics = self.metrics or ()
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
            **self._plain("algorithm", "diverged"),
            "rounds": self.risk.size - 1,
            **self._plain("parameters", "final_server", "coefficients", "risk", "final_risk", "clients", "client_risk"),
            "held_out_clients": list(self.held_out_clients or ()),
            **dict.fromkeys(("train", "validation", "test")),
            **{split: finals(split, "pooled") for split in splits},
            **spread,
            **self._plain("steps", "seconds"),
            **super().summary(),
        }

    def report(self) -> str:
        figures = [("risk", self.risk[0], self.risk[-1], self.risk_variance[-1], self.risk_worst_tenth[-1])]
        splits = self.splits or ()
        for split in [split for split in splits if not split.endswith("train")] or splits:
            for metric in self.metrics or ():
                pooled, variance, worst = (self.history(metric, split, statistic) for statistic in _STATISTICS)
                figures.append((f"{split.replace('_', ' ')} {metric}", pooled[0], pooled[-1], variance[-1], worst[-1]))
        rows = [
            [name, *("undefined" if np.isnan(value) else numbers(value) for value in values)]
            for name, *values in figures
        ]
        coefficients = [[name, numbers(value, 6)] for name, value in self.coefficients.items()]
        parts = [
            paragraph(self._answer()),
            text_table(["", "start", "final", "variance over clients", "worst tenth"], rows),
            text_table(["coefficient", "in the table's units" if self.game.data else "value"], coefficients),
            f"The clients took {self.steps:,} local steps in all, in {rounded_text(self.seconds, 3)} s.",
        ]
        return self.with_privacy_line("\n\n".join(parts))

    def _answer(self) -> str:
        rounds = self.risk.size - 1
        run = run_in_words(rounds, self.algorithm, len(self.clients))
        if self.held_out_clients:
            run += f", with {len(self.held_out_clients):,} more held out"
        if self.diverged:
            return f"Training DIVERGED in round {rounds:,}, and ends after {run}."
        answer = f"After {run}, the risk is {self.final_risk:.6g}, from {self.risk[0]:.6g} at the start."
        metric = "accuracy" if "accuracy" in (self.metrics or ()) else "rmse"
        for split in ("test", "validation"):
            if split in (self.splits or ()) and np.isfinite(score := self.history(metric, split)[-1]):
                return f"{answer} On the {split} rows, the {metric} is {score:.4g}."
        return answer


def run_in_words(rounds: int, algorithm: str, clients: int) -> str:
    """Such as "10 rounds of fedavg on 4 clients"."""
    return f"{counted(rounds, 'round')} of {algorithm} on {counted(clients, 'client')}"
