"""What `forecast` returns."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import h5py
import numpy as np

from mfgfl.results.record import Record, not_stored, stored
from mfgfl.results.result import Origin, PrivateResult
from mfgfl.results.tables import numbers, paragraph, printable, text_table
from mfgfl.results.training_run import run_in_words
from mfgfl.rounding import rounded_text
from mfgfl_solvers.runtime.arrays import Floats

_CHECK_GROUP = "forecast_check"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForecastCheck(Record):
    """Real runs beside a forecast. Distances and gaps are in the runs' standard deviations."""

    runs: int
    """The number of real runs."""
    seconds: float
    tolerance: float
    sampling_floor: float
    """The distance that sampling alone would give."""
    risk_gap: float
    """The gap between the forecast's mean final risk and that of the runs."""
    agrees: bool
    """Whether the largest distance is within `tolerance` plus `sampling_floor`, and `risk_gap` within `tolerance` plus
    three standard errors. If real runs diverge: whether the forecast said that runs do."""
    cause: str | None = None
    """The likely cause of a disagreement, in words."""
    diverged: int
    """How many of the runs diverged."""
    distances: Floats = stored("parameter")
    """For each of the server's final weights, the Wasserstein-1 distance between the forecast and the runs."""
    final_server: Floats = stored("parameter")
    """The runs' mean final weights."""
    final_server_std: Floats = stored("parameter")
    risk: Floats = stored("round")
    """The runs' mean risk."""
    risk_std: Floats = stored("round")
    some_risks: Floats = stored("run", "round")
    """The risk in each of the first 40 runs."""

    @property
    def distance(self) -> float:
        return float(self.distances.max())

    def summary(self) -> dict[str, Any]:
        return {
            **self._plain("runs", "distance", "sampling_floor", "risk_gap", "tolerance", "agrees", "diverged"),
            **self._plain("seconds", "cause", "final_server", "final_server_std", "risk", "risk_std"),
        }

    def verdict(self) -> str:
        outcome = f"{self.runs:,} real runs {'agree' if self.agrees else 'do NOT agree'} with the forecast"
        outcome += f". The likely cause: {self.cause}" if self.cause else ""
        if self.diverged:
            return f"{outcome}: {self.diverged:,} of them diverged."
        return (
            f"{outcome}. The final weights are at most {self.distance:.2g} standard deviations from it, where sampling "
            f"alone gives {self.sampling_floor:.2g}, and the mean final risk is {self.risk_gap:.2g} standard "
            f"deviations from it. The runs took {rounded_text(self.seconds)} s."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast(PrivateResult):
    """The distribution of a federated run over its seeds, which `forecast` returns.

    Round 0 is the start. From a round in which runs diverge, the numbers are NaN. So are the risks in the rounds
    that `training.score_every` skips.
    """

    group_name: ClassVar[str] = "forecast"

    algorithm: str
    runs: int
    """How many real runs the forecast comes from, or 0 if it comes from the moments."""
    diverged: int
    """How many of those runs diverged."""
    seconds: float
    least_risk: float | None = None
    """The least risk that any weights have, where that is certain."""
    clients: tuple[str, ...] = stored("client", name="client")
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    server: Floats = stored("round", "parameter")
    """The mean of the server's weights."""
    server_std: Floats = stored("round", "parameter")
    """The standard deviation of the server's weights."""
    risk: Floats = stored("round")
    """The mean risk."""
    risk_std: Floats = stored("round")
    """The standard deviation of the risk."""
    risk_low: Floats = stored("round")
    risk_high: Floats = stored("round")
    """Nine runs in ten have a risk between `risk_low` and this."""
    client_drift: Floats = stored("trained_round")
    """How far a client moves from the server in a round: the root of the share-weighted mean of E |w_k − w|²."""
    drift_by_client: Floats = stored("trained_round", "client")
    """The same for each client."""
    check: ForecastCheck | None = not_stored(default=None)
    """The real runs that `check` asked for, as a `ForecastCheck`."""

    @property
    def method(self) -> str:
        """ "moments" if the forecast follows means and covariances, or "runs" if it comes from real runs."""
        return "runs" if self.runs else "moments"

    @property
    def final_server(self) -> Floats:
        return self.server[-1]

    @property
    def final_server_std(self) -> Floats:
        return self.server_std[-1]

    @property
    def final_risk(self) -> float:
        return float(self.risk[-1])

    @property
    def excess_risk(self) -> float | None:
        """The mean final risk, above the least risk."""
        return None if self.least_risk is None else self.final_risk - self.least_risk

    def summary(self) -> dict[str, Any]:
        return {
            **self._plain("method", "algorithm", "runs", "diverged", "final_risk", "least_risk", "excess_risk"),
            "seconds": self.seconds,
            "rounds": self.risk.size - 1,
            **self._plain("parameters", "final_server", "final_server_std"),
            **self._plain("risk", "risk_std", "risk_low", "risk_high", "client_drift", "clients"),
            "final_drift": self.drift_by_client[-1].tolist(),
            **({"check": self.check.summary()} if self.check else {}),
            **super().summary(),
        }

    def report(self) -> str:
        run = run_in_words(self.risk.size - 1, self.algorithm, len(self.clients))
        source = f"{self.runs:,} real runs" if self.runs else "means and covariances"
        checked = [paragraph(self.check.verdict())] if self.check else []
        if self.diverged:
            answer = f"Training DIVERGES in {self.diverged:,} of {source} of {run}, so there is no final forecast."
            return self.with_privacy_line("\n\n".join([paragraph(answer), *checked]))
        excess = "" if self.excess_risk is None else f", which is {self.excess_risk:.3g} above the least possible"
        answer = (
            f"After {run}, the risk is {self.final_risk:.6g} on average{excess}. Nine runs in ten end between "
            f"{self.risk_low[-1]:.6g} and {self.risk_high[-1]:.6g}."
        )
        drift = np.nan_to_num(self.drift_by_client[-1])
        ending = (
            f"In the last round a client drifts {self.client_drift[-1]:.3g} from the server. "
            f"'{printable(self.clients[drift.argmax()])}' drifts most, by {drift.max():.3g}. "
            f"The forecast comes from {source}, in {rounded_text(self.seconds)} s."
        )
        parts = [paragraph(answer), *checked, self._weights_table(), paragraph(ending)]
        return self.with_privacy_line("\n\n".join(parts))

    def _weights_table(self) -> str:
        columns = {"mean": self.final_server, "std": self.final_server_std}
        if self.check:
            columns |= {"real mean": self.check.final_server, "real std": self.check.final_server_std}
        rows = [
            [name, *(numbers(own[index], 4) for own in columns.values())] for index, name in enumerate(self.parameters)
        ]
        data = self.game.data
        return text_table(["standardised weight" if data and data.standardize else "weight", *columns], rows)

    def write_groups(self, file: h5py.File) -> None:
        super().write_groups(file)
        if self.check:
            self.check.write(file.create_group(_CHECK_GROUP))

    @classmethod
    def read_groups(cls, file: h5py.File, origin: Origin) -> Self:
        check = ForecastCheck.read(file[_CHECK_GROUP]) if _CHECK_GROUP in file else None
        return cls.read(file[cls.group_name], origin=origin, check=check)
