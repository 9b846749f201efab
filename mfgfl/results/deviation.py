"""What one of finitely many clients gains by deviating."""

from dataclasses import dataclass
from typing import Any

from mfgfl.results.record import Record, stored
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Deviation(Record):
    """The gain of the best deviation that was found, scored on fresh runs. It is a lower bound on the best of all."""

    players: int
    runs: int
    """The federations of one draw."""
    gain: float
    """The types' gains, averaged by share."""
    error: float
    """The standard error of `gain`."""
    types: tuple[str, ...] = stored("type", name="type")
    type_gain: Floats = stored("type")
    type_error: Floats = stored("type")

    def summary(self) -> dict[str, Any]:
        return self._plain("players", "gain", "error", "type_gain", "type_error")

    def __str__(self) -> str:
        return (
            f"One of {self.players:,} clients gains {self.gain:.2g} ± {self.error:.1g} by deviating. This is a lower "
            "bound: a better deviation may exist."
        )

    def __repr__(self) -> str:
        return f"Deviation(players={self.players}, gain={self.gain:.3g}, error={self.error:.2g})"
