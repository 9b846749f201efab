"""What `baselines` returns."""

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mfgfl.figures.choices import FigureChoices
from mfgfl.results.record import stored
from mfgfl.results.result import Result
from mfgfl.results.tables import text_table
from mfgfl_solvers.runtime.arrays import Floats, Integers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHAPES = ("constant", "cosine", "1/t", "exponential")
_CONFIDENCE = 0.95
_ROUNDING = 1e-12
_VERBS = {"wins": "beats", "ties": "ties with", "loses": "loses to"}


@np.errstate(all="ignore")  # A run that diverged has an infinite risk.
def mean_and_error(by_seed: Floats) -> tuple[Any, Any]:
    return by_seed.mean(axis=0), by_seed.std(axis=0, ddof=1) / np.sqrt(len(by_seed))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Baselines(Result):
    """A result's rates, the first contender, against tuned baselines on the same fresh seeds."""

    group_name: ClassVar[str] = "baselines"

    objective: str
    least_risk: float
    contenders: tuple[str, ...] = stored("contender", name="contender")
    seeds: Integers = stored("seed", name="seed")
    tuning_seeds: Integers = stored("tuning_seed", name="tuning_seed")
    setting_names: tuple[str, ...] = stored("setting", name="setting")
    setting_values: Floats = stored("contender", "setting", name="setting_value")
    """NaN where a contender has no such setting."""
    risk: Floats = stored("contender", "seed", "round")
    """It ends at infinity in a run that diverged."""
    splits: tuple[str, ...] | None = stored("split", name="split", optional=True)
    metrics: tuple[str, ...] | None = stored("metric", name="metric", optional=True)
    score: Floats | None = stored("contender", "seed", "split", "metric", optional=True)

    @property
    def excess_risk(self) -> dict[str, float]:
        """Each contender's mean final risk, above the least risk."""
        return dict(zip(self.contenders, (self.risk[..., -1].mean(axis=1) - self.least_risk).tolist(), strict=True))

    @property
    def best_baseline(self) -> str:
        return min(self.contenders[1:], key=self.excess_risk.__getitem__)

    @property
    def best_shape(self) -> str:
        """The best of constant, cosine, 1/t and exponential."""
        return min(_SHAPES, key=self.excess_risk.__getitem__)

    @property
    def outcome(self) -> str:
        """Whether the schedule "wins", "ties" or "loses" against the best baseline."""
        return str(self._paired(self.best_baseline)["outcome"])

    @property
    def verdict(self) -> str:
        if diverged := int(np.isinf(self.risk[0, :, -1]).sum()):
            return f"The schedule loses: it diverged on {diverged} of {self.seeds.size} seeds."
        rivals = {self.best_shape: "the best tuned shape", self.best_baseline: "the best baseline"}
        return " ".join(self._sentence(name, role) for name, role in reversed(rivals.items()))

    def _sentence(self, name: str, role: str) -> str:
        paired, excess = self._paired(name), self.excess_risk
        return (
            f"The schedule {_VERBS[paired['outcome']]} {role}, {name}: its excess risk is {excess['schedule']:.3g} "
            f"against {excess[name]:.3g}, a paired difference of {paired['difference']:+.2g} ± "
            f"{paired['difference_error']:.1g}."
        )

    def _paired(self, name: str) -> dict[str, Any]:
        """Student's two-sided test of the schedule's final risk minus the baseline's, seed by seed."""
        from scipy.special import stdtrit

        own, other = self.risk[[0, self.contenders.index(name)], :, -1]
        with np.errstate(all="ignore"):
            difference, error = map(float, mean_and_error(own - other))
        if np.isinf([own, other]).any():
            outcome = "loses" if np.isinf(own).any() else "wins"
        else:
            margin = stdtrit(own.size - 1, (1 + _CONFIDENCE) / 2) * error + _ROUNDING * np.abs(own).max()
            outcome = "ties" if abs(difference) <= margin else "wins" if difference < 0 else "loses"
        return {"difference": difference, "difference_error": error, "outcome": outcome}

    def _contender(self, index: int) -> dict[str, Any]:
        name, (risk, error) = self.contenders[index], mean_and_error(self.risk[index])
        target = mean_and_error(self.risk[self.contenders.index(self.best_baseline)])[0][-1]
        reached = np.flatnonzero(np.isfinite(risk) & (risk <= target))
        settings = zip(self.setting_names, self.setting_values[index].tolist(), strict=True)
        summary = {
            "settings": {key: value for key, value in settings if not np.isnan(value)},
            "final_risk": float(risk[-1]),
            "excess_risk": self.excess_risk[name],
            "risk_error": float(error[-1]),
            "rounds_to_reach": int(reached[0]) if reached.size else None,
            "diverged": int(np.isinf(self.risk[index, :, -1]).sum()),
            **(self._paired(name) if index else {}),
            **dict.fromkeys(("train", "train_error", "test", "test_error")),
        }
        if self.score is not None:
            for suffix, values in zip(("", "_error"), mean_and_error(self.score[index]), strict=True):
                for split, row in zip(self.splits or (), values.tolist(), strict=True):
                    summary[split + suffix] = dict(zip(self.metrics or (), row, strict=True))
        return summary

    def summary(self) -> dict[str, Any]:
        keys = ("objective", "outcome", "verdict", "best_baseline", "best_shape", "least_risk")
        return {
            **{key: getattr(self, key) for key in keys},
            "rounds": self.risk.shape[2] - 1,
            "seeds": self.seeds.size,
            "tuning_seeds": self.tuning_seeds.size,
            "contenders": {name: self._contender(index) for index, name in enumerate(self.contenders)},
            **super().summary(),
        }

    def report(self) -> str:
        contenders = self.summary()["contenders"]
        rows = [
            [
                name,
                ", ".join(f"{key} {value:.3g}" for key, value in own["settings"].items()),
                "DIVERGED" if own["diverged"] else f"{own['final_risk']:.6g}",
                "" if own["diverged"] else f"{own['excess_risk']:.2e} ± {own['risk_error']:.0e}",
                "never" if own["rounds_to_reach"] is None else str(own["rounds_to_reach"]),
                own.get("outcome", ""),
            ]
            for name, own in contenders.items()
        ]
        parts = [
            f"The {self.objective} rates on {self.seeds.size} fresh seeds, against baselines tuned on "
            f"{self.tuning_seeds.size} others. ± is a standard error.\nExcess is over the least risk, "
            f'{self.least_risk:.6g}, and "rounds" are those to reach the best baseline\'s final risk.',
            text_table(["", "tuned to", "risk", "excess risk", "rounds", "schedule"], rows),
        ]
        if self.splits and self.metrics:
            split = "test" if "test" in self.splits else "train"
            rows = [
                [name, *(_with_error(own[split][metric], own[f"{split}_error"][metric]) for metric in self.metrics)]
                for name, own in contenders.items()
            ]
            parts.append(text_table(["", *(f"{split} {metric}" for metric in self.metrics)], rows))
        return "\n\n".join([*parts, textwrap.fill(self.verdict, 100)])

    def _draw(self, choices: FigureChoices) -> "Figure":
        from mfgfl.figures.baselines import ExcessRisk, draw_baselines

        excess = self.risk - self.least_risk
        title = f"The schedule {self.outcome} against the best baseline, {self.best_baseline}"
        return draw_baselines(
            choices, title, self.contenders, ExcessRisk(excess, *mean_and_error(excess.swapaxes(0, 1)))
        )


def _with_error(value: float, error: float) -> str:
    return "undefined" if np.isnan(value) else f"{value:.5g} ± {error:.1g}"
