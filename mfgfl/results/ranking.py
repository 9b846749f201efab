"""The choices of a sweep of forecasts, best first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.results.tables import counted, numbers, rounded_up, settings_text, short_text, text_table
from mfgfl_solvers.runtime.arrays import Floats

# The closure's error, and the tuning's, as a share of the excess risk.
_ACCURACY = 0.1
_ROUNDING = 1e-12
_MOST_NAMED = 3
# These tables define the risk, so runs that differ in them answer different questions.
_TABLES_OF_THE_RISK = ("data", "client", "cost")


@dataclass(frozen=True)
class Choice:
    run: dict[str, Any]
    least_risk: float
    """What is taken off the risk to give the excess risk. It is 0 unless it is known for all the choices."""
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
    """The runs that did not fail: best first, or in the sweep's order if their risks cannot be compared."""
    failures: list[dict[str, Any]]
    measure: str

    @classmethod
    def of(cls, keys: list[str], options: dict[str, Any], runs: Sequence[dict[str, Any]]) -> "Ranking":
        ended = [run for run in runs if not run["failed"]]
        failures = [run for run in runs if run["failed"]]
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
        run = self.choices[0].run
        close = self.marked("close")
        rounds = counted(run["rounds"], "round")
        best = f"Best: {settings_text(run['settings'])}, with {rounds} at a step of {run['step']:g}."
        if not close:
            return best
        more = f"; and {len(close) - _MOST_NAMED:,} more" * (len(close) > _MOST_NAMED)
        return f"{best} Too close to tell from it: {'; '.join(map(settings_text, close[:_MOST_NAMED]))}{more}."

    def terms(self) -> str:
        """Sentences that say what was held equal between the choices, and what was not."""
        held = "The cost is not held fixed"
        if self.options["hold"]:
            held = f"Held fixed: {self.options['budget']:,.0f} {self.unit}"
        step = "retuned for each choice" if self.options["retune"] else "not retuned"
        faults = " Each fault keeps its share of the run." * ("fault_horizon" in self.options)
        privacy = " The choices differ in ε, which the ranking ignores." * (len(set(self._epsilons())) > 1)
        return f"{held}. The step is {step}.{faults}{privacy}"

    def _epsilons(self) -> list[str]:
        """Each choice's ε as text. The list is empty if no choice is private."""
        guarantees = [choice.run.get("privacy") for choice in self.choices]
        return [rounded_up(own["epsilon"] if own else math.inf) for own in guarantees] if any(guarantees) else []

    def table(self) -> str:
        digits = 3 if self.measure == "excess risk" else 6
        epsilons = self._epsilons()
        rows = [
            [
                *map(short_text, choice.run["settings"].values()),
                numbers(choice.by_round("risk")[-1], digits),
                numbers(choice.run["risk_std"][-1], 2),
                f"{choice.run['step']:g}",
                *(f"{choice.run[key]:,.0f}" for key in ("rounds", "uploads", "gradients")),
                *epsilons[place : place + 1],
                choice.mark,
            ]
            for place, choice in enumerate(self.choices)
        ]
        header = ["std", "step", "rounds", "uploads", "gradients", *["ε ≤"] * bool(epsilons), ""]
        rows += [[*map(short_text, run["settings"].values()), "failed", *[""] * len(header)] for run in self.failures]
        return text_table([*self.keys, self.measure, *header], rows)


def _changing_the_risk(keys: list[str]) -> list[str]:
    return [key for key in keys if key.partition(".")[0] in _TABLES_OF_THE_RISK]


def _mark(run: dict[str, Any], best: dict[str, Any], least_risk: float | None) -> str:
    """A run is close if it trails the best by no more than the sampling error, the method's accuracy or rounding."""
    if run is best:
        return "best"
    sampling = math.hypot(*(own["risk_std"][-1] / math.sqrt(own["runs"]) for own in (run, best) if own["runs"]))
    scale = best["risk_std"][-1] if least_risk is None else best["final_risk"] - least_risk
    margin = max(2 * sampling, _ACCURACY * scale, _ROUNDING * max(abs(best["risk"][0]), abs(best["final_risk"])))
    return "close" if run["final_risk"] - best["final_risk"] <= margin else ""
