"""What `baselines` returns."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mfgfl.figures.choices import FigureChoices
from mfgfl.results.held_out import NOTABLE_RISE, loss_on
from mfgfl.results.record import stored
from mfgfl.results.result import Result
from mfgfl.results.tables import listed, text_table
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.averages import mean_and_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHAPES = ("constant", "cosine", "1/t", "exponential")
_CONFIDENCE = 0.95
_ROUNDING = 1e-12
_NOTABLE_TEST_GAIN, _NOTABLE_SHARE_OF_TABLE_ERROR = 1e-3, 0.1
_VERBS = {"wins": "beats", "ties": "ties with", "loses": "loses to"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Baselines(Result):
    """A result's rates, the first contender, against tuned baselines on the same fresh seeds."""

    group_name: ClassVar[str] = "baselines"

    objective: str
    least_risk: float
    noise_floor: float | None = None
    """The excess risk of an efficient estimator that draws as many rows as the run."""
    table_error: float | None = None
    """The same for as many rows as the table has: about what its optimum loses on new rows."""
    tuned_on_pilot: bool | None = None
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
    references: tuple[str, ...] | None = stored("reference", name="reference", optional=True)
    reference_score: Floats | None = stored("reference", "seed", "split", "metric", optional=True)
    """Where rows are held out: the scores of the game's own run, with no schedule, and of the untrained model."""
    clients: tuple[str, ...] | None = stored("client", name="client", optional=True)
    rounds_at_zero: Integers | None = stored("client", optional=True)
    rounds_at_bound: Integers | None = stored("client", optional=True)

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
    def test_outcome(self) -> str | None:
        """The same for the loss on held-out rows, if there are any."""
        losses = self._losses_on("test")
        return str(_paired_test(losses["schedule"], losses[self.best_baseline])["outcome"]) if losses else None

    @property
    def best_on_test(self) -> str | None:
        """The contender or reference with the least loss on held-out rows, if there are any."""
        losses = self._losses_on("test")
        return min(losses, key=lambda name: losses[name].mean(), default=None)

    @property
    def overfits(self) -> bool:
        """Whether another run fits the training rows less well than the schedule, and the held-out rows better."""
        train = self._losses_on("train")
        return any(train[name].mean() > train["schedule"].mean() for name in self._better_on_test_than("schedule"))

    @property
    def verdict(self) -> str:
        if diverged := int(np.isinf(self.risk[0, :, -1]).sum()):
            return f"The schedule loses: it diverged on {diverged} of {self.seeds.size} seeds."
        rivals = {self.best_shape: "the best tuned shape", self.best_baseline: "the best baseline"}
        sentences = [self._sentence(name, role) for name, role in reversed(rivals.items())]
        if self.overfits:
            return " ".join([self._overfitting(), "The rest is about training risk alone.", *sentences])
        return " ".join([*sentences, *self._worth()])

    def _losses_on(self, split: str) -> dict[str, Floats]:
        """By seed, for each contender and reference. It is empty if there are no such rows."""
        if self.score is None or not self.metrics or not self.splits or split not in self.splits:
            return {}
        score = self.score if self.reference_score is None else np.concatenate([self.score, self.reference_score])
        names = (*self.contenders, *(self.references or ()))
        return dict(zip(names, loss_on(split, score, self.splits, self.metrics), strict=True))

    def _better_on_test_than(self, name: str) -> list[str]:
        losses = self._losses_on("test")
        return [
            other
            for other, loss in losses.items()
            if (1 + NOTABLE_RISE) * loss.mean() < losses[name].mean()
            and _paired_test(loss, losses[name])["outcome"] == "wins"
        ]

    def _overfitting(self) -> str:
        losses = {name: loss.mean() for name, loss in self._losses_on("test").items()}
        best = str(self.best_on_test)
        others = (name for name in (self.best_baseline, *(self.references or ())) if name != best)
        return (
            f"The schedule overfits: on this one set of held-out rows its loss is {losses['schedule']:.3g}, and the "
            f"best there is {best}, with {losses[best]:.3g}"
            + "".join(f"; {name} has {losses[name]:.3g}" for name in others)
            + "."
        )

    def _worth(self) -> Iterator[str]:
        """What the outcome means for new rows."""
        best, gain = self.best_baseline, -self._paired(self.best_baseline)["difference"]
        if (losses := self._losses_on("test")) and self.test_outcome:
            own, other = losses["schedule"].mean(), losses[best].mean()
            error = _paired_test(losses["schedule"], losses[best])["difference_error"]
            yield (
                f"On this one set of held-out rows it {_VERBS[self.test_outcome]} {best}: the loss is {own:.5g} "
                f"against {other:.5g}, a paired difference of {own - other:+.2g} ± {error:.1g}."
            )
            if (leader := str(self.best_on_test)) in self._better_on_test_than(best) and leader != "schedule":
                yield f"The best on those rows is {leader}, with {losses[leader].mean():.5g}."
            elif self.outcome == "wins" and (self.test_outcome != "wins" or other - own < _NOTABLE_TEST_GAIN * other):
                yield f"So the gain in training risk is not worth having: {best} at its tuned settings would do."
        elif self.outcome == "wins" and self.table_error and gain < self.table_error:
            worth = "is not" if gain < _NOTABLE_SHARE_OF_TABLE_ERROR * self.table_error else "may not be"
            yield (
                f"The gain {worth} worth having: on new rows, any fit to a table of this size is off by about "
                f"{self.table_error:.1g}. Rows held out by data.test would show it."
            )

    def _sentence(self, name: str, role: str) -> str:
        paired, excess = self._paired(name), self.excess_risk
        return (
            f"The schedule {_VERBS[paired['outcome']]} {role}, {name}: its excess risk is {excess['schedule']:.3g} "
            f"against {excess[name]:.3g}, a paired difference of {paired['difference']:+.2g} ± "
            f"{paired['difference_error']:.1g}."
        )

    def _paired(self, name: str) -> dict[str, Any]:
        return _paired_test(self.risk[0, :, -1], self.risk[self.contenders.index(name), :, -1])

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
            **{key: getattr(self, key) for key in ("noise_floor", "table_error")},
            **{key: getattr(self, key) for key in ("test_outcome", "best_on_test", "overfits") if self.test_outcome},
            "tuned_on": "pilot" if self.tuned_on_pilot else "game",
            "clients_at_zero": self._by_client(self.rounds_at_zero),
            "clients_at_bound": self._by_client(self.rounds_at_bound),
            "rounds": self.risk.shape[2] - 1,
            "seeds": self.seeds.size,
            "tuning_seeds": self.tuning_seeds.size,
            "contenders": {name: self._contender(index) for index, name in enumerate(self.contenders)},
            **super().summary(),
        }

    def _by_client(self, rounds: Integers | None) -> dict[str, int]:
        counts = zip(self.clients or (), [] if rounds is None else rounds.tolist(), strict=True)
        return {name: count for name, count in counts if count}

    def _notes(self) -> Iterator[str]:
        rounds = self.risk.shape[2] - 1
        if self.outcome == "ties" and self._paired(self.best_baseline)["difference_error"] > _ROUNDING:
            yield "More --seeds may break the tie."
        if self.noise_floor:
            yield f"The noise floor is {self.noise_floor:.2g}: the excess risk of an efficient fit to the drawn rows."
        for where, counts in (("0", self.rounds_at_zero), ("control.max", self.rounds_at_bound)):
            if names := [name for name, count in self._by_client(counts).items() if 2 * count >= rounds]:
                yield (
                    f"In half of the rounds or more, the rate is {where} for {len(names):,} of "
                    f"{len(self.clients or ()):,} clients: {listed(names)}."
                )

    def report(self) -> str:
        contenders = self.summary()["contenders"]
        rows = [
            [
                name,
                "DIVERGED" if own["diverged"] else f"{own['final_risk']:.6g}",
                "" if own["diverged"] else f"{own['excess_risk']:.2e} ± {own['risk_error']:.0e}",
                "never" if own["rounds_to_reach"] is None else str(own["rounds_to_reach"]),
                own.get("outcome", ""),
            ]
            for name, own in contenders.items()
        ]
        settings = [
            f"  {name}: " + ", ".join(f"{key} {value:.3g}" for key, value in own["settings"].items())
            for name, own in contenders.items()
            if own["settings"]
        ]
        others = "others of the plan's own table" if self.tuned_on_pilot else "others"
        method = (
            f"The schedule ran on {self.seeds.size} fresh seeds, and the baselines were tuned on "
            f"{self.tuning_seeds.size} {others}. ± is a standard error. Excess is over the least risk, "
            f"{self.least_risk:.6g}, and the rounds needed are those to reach the best baseline's final risk."
        )
        parts = [
            textwrap.fill(self.verdict, 100),
            text_table(["", "risk", "excess risk", "rounds needed", "against it, the schedule"], rows),
            textwrap.fill(" ".join([method, *self._notes()]), 100),
            "\n".join(["Tuned settings, in which rate, first and last are multipliers Λ:", *settings]),
        ]
        if self.splits and self.metrics:
            split = "test" if "test" in self.splits else "train"
            rows = [
                [name, *(_with_error(own[split][metric], own[f"{split}_error"][metric]) for metric in self.metrics)]
                for name, own in contenders.items()
            ]
            parts.append(text_table(["", *(f"{split} {metric}" for metric in self.metrics)], rows))
        return "\n\n".join(parts)

    def _draw(self, choices: FigureChoices) -> "Figure":
        from mfgfl.figures.baselines import ExcessRisk, draw_baselines

        excess = self.risk - self.least_risk
        title = f"The schedule {self.outcome} against the best baseline, {self.best_baseline}"
        title += f", in training risk. It overfits: on held-out rows {self.best_on_test} is best." * self.overfits
        return draw_baselines(
            choices, title, self.contenders, ExcessRisk(excess, *mean_and_error(excess.swapaxes(0, 1)))
        )


def _paired_test(own: Floats, other: Floats) -> dict[str, Any]:
    """Student's two-sided test of one run's final risk, or other loss, minus another's, seed by seed."""
    from scipy.special import stdtrit

    with np.errstate(all="ignore"):
        difference, error = map(float, mean_and_error(own - other))
    if np.isinf([own, other]).any():
        outcome = "loses" if np.isinf(own).any() else "wins"
    else:
        margin = stdtrit(own.size - 1, (1 + _CONFIDENCE) / 2) * error + _ROUNDING * np.abs(own).max()
        outcome = "ties" if abs(difference) <= margin else "wins" if difference < 0 else "loses"
    return {"difference": difference, "difference_error": error, "outcome": outcome}


def _with_error(value: float, error: float) -> str:
    return "undefined" if np.isnan(value) else f"{value:.5g} ± {error:.1g}"
