"""The choices of a sweep of forecasts, best first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.results.tables import numbers, settings_text, short_text, text_table
from mfgfl_solvers.runtime.arrays import Floats

# The closure's error, and the tuning's, as a share of the excess risk.
_ACCURACY = 0.1
_ROUNDING = 1e-12
_MOST_NAMED = 3
# These tables define the risk, so runs that differ in them answer different questions.
_OF_THE_RISK = ("data", "client", "cost")


@dataclass(frozen=True)
class Choice:
    run: dict[str, Any]
    least_risk: float
    """Or 0, unless it is known for all the choices."""
    mark: str
    """One of "best", "close" and ""."""

    @property
    def name(self) -> str:
        return ", ".join(map(short_text, self.run["settings"].values()))

    def by_round(self, key: str) -> Floats:
        return np.array(self.run[key], float) - self.least_risk


@dataclass(frozen=True)
class Ranking:
    keys: list[str]
    options: dict[str, Any]
    choices: list[Choice]
    """Those that did not fail. They are in the sweep's order if they have no best."""
    failures: list[dict[str, Any]]
    measure: str

    @classmethod
    def of(cls, keys: list[str], options: dict[str, Any], runs: Sequence[dict[str, Any]]) -> "Ranking":
        ended, failures = ([run for run in runs if run["failed"] == failed] for failed in (False, True))
        is_ranked = not _changing_the_risk(keys)
        if is_ranked:
            ended.sort(key=lambda run: run["final_risk"])
        known = [run["least_risk"] for run in ended if run["least_risk"] is not None]
        least = [min(known) if is_ranked and known else run["least_risk"] for run in ended]
        choices = [
            Choice(run, 0.0 if None in least else own, _mark(run, ended[0], own) if is_ranked else "")
            for run, own in zip(ended, least, strict=True)
        ]
        return cls(keys, options, choices, failures, "final risk" if None in least else "excess risk")

    @property
    def unit(self) -> str:
        return self.options["hold"] or "rounds"

    def marked(self, mark: str) -> list[dict[str, Any]]:
        return [choice.run["settings"] for choice in self.choices if choice.mark == mark]

    def verdict(self) -> str:
        if keys := _changing_the_risk(self.keys):
            return f"No choice is called best, because {keys[0]} changes the risk itself."
        if not self.choices:
            return "No choice has a forecast."
        run, close = self.choices[0].run, self.marked("close")
        best = (
            f"Best: {settings_text(run['settings'])}, with {run['rounds']:,} round{'s' * (run['rounds'] != 1)} "
            f"at a step of {run['step']:g}."
        )
        if not close:
            return best
        more = f"; and {len(close) - _MOST_NAMED:,} more" * (len(close) > _MOST_NAMED)
        return f"{best} Too close to tell from it: {'; '.join(map(settings_text, close[:_MOST_NAMED]))}{more}."

    def terms(self) -> str:
        """What made the comparison fair, or did not."""
        held = "The cost is not held fixed"
        if self.options["hold"]:
            held = f"Held fixed: {self.options['budget']:,.0f} {self.unit}"
        step = "retuned for each choice" if self.options["retune"] else "not retuned"
        faults = " Each fault keeps its share of the run." * ("fault_horizon" in self.options)
        return f"{held}. The step is {step}.{faults}"

    def table(self) -> str:
        digits = 3 if self.measure == "excess risk" else 6
        rows = [
            [
                *map(short_text, choice.run["settings"].values()),
                numbers(choice.by_round("risk")[-1], digits),
                numbers(choice.run["risk_std"][-1], 2),
                f"{choice.run['step']:g}",
                *(f"{choice.run[key]:,.0f}" for key in ("rounds", "uploads", "gradients")),
                choice.mark,
            ]
            for choice in self.choices
        ]
        rows += [[*map(short_text, run["settings"].values()), "failed", *[""] * 6] for run in self.failures]
        return text_table([*self.keys, self.measure, "std", "step", "rounds", "uploads", "gradients", ""], rows)


def _changing_the_risk(keys: list[str]) -> list[str]:
    return [key for key in keys if key.partition(".")[0] in _OF_THE_RISK]


def _mark(run: dict[str, Any], best: dict[str, Any], least_risk: float | None) -> str:
    if run is best:
        return "best"
    sampling = math.hypot(*(own["risk_std"][-1] / math.sqrt(own["runs"]) for own in (run, best) if own["runs"]))
    scale = best["risk_std"][-1] if least_risk is None else best["final_risk"] - least_risk
    margin = max(2 * sampling, _ACCURACY * scale, _ROUNDING * max(abs(best["risk"][0]), abs(best["final_risk"])))
    return "close" if run["final_risk"] - best["final_risk"] <= margin else ""
