"""What a result says of its privacy."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

from mfgfl.results.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrivateResult(Result):
    """The result of a run that may have had [privacy]. These four numbers are None if it had not."""

    epsilon: float | None = None
    """An upper bound on ε for all rounds, at `delta`."""
    delta: float | None = None
    noise_multiplier: float | None = None
    clip: float | None = None

    @property
    def privacy(self) -> dict[str, Any] | None:
        """The guarantee, as `--json` prints it."""
        keys = ("epsilon", "delta", "noise_multiplier", "clip")
        return None if self.epsilon is None else {key: getattr(self, key) for key in keys}

    def summary(self) -> dict[str, Any]:
        return ({"privacy": self.privacy} if self.privacy else {}) | super().summary()

    def with_privacy_line(self, report: str) -> str:
        if self.epsilon is None:
            return report
        line = f"No privacy: updates are clipped to {self.clip:.3g}, but get no noise."
        if math.isfinite(self.epsilon):
            line = (
                f"Privacy: ε ≤ {rounded_up(self.epsilon)} at δ = {self.delta:g} for each whole client (clip "
                f"{self.clip:.3g}, noise multiplier {self.noise_multiplier:.4g}). That covers the training of a "
                "deployed run alone: not tuning, standardising, the figures here, or a simulation, whose seed fixes "
                "its noise."
            )
        return f"{report}\n\n{textwrap.fill(line, 100)}"


def rounded_up(value: float) -> str:
    """To three digits, and upwards, so that a printed ε is still a bound."""
    if math.isinf(value):
        return "∞"
    unit = 10.0 ** (math.floor(math.log10(value)) - 2) if value else 1.0
    return f"{math.ceil(value / unit) * unit:.3g}"
