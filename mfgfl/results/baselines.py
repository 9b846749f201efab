"""What `baselines` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mfgfl.errors import InputError, suggest
from mfgfl.game.training_settings import Training
from mfgfl.results.held_out import NOTABLE_RISE, ROUNDING, PairedTest, loss_on, paired_test
from mfgfl.results.recipe import Recipe, numbers_by_name
from mfgfl.results.record import stored
from mfgfl.results.result import PrivateResult
from mfgfl.results.tables import listed, paragraph, text_table
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.averages import mean_and_error

DROP_FAULTY = "drop faulty"
_SHAPES = ("constant", "cosine", "1/t", "exponential")
_NOTABLE_SHARE_OF_TABLE_ERROR = 0.1
OUTCOME_VERBS = {"wins": "beats", "ties": "ties with", "loses": "loses to"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Baselines(PrivateResult):
    """A result's rates, the first contender, against tuned baselines on the same fresh seeds."""

    group_name: ClassVar[str] = "baselines"

    objective: str
    least_risk: float
    noise_floor: float | None = None
    """The excess risk of an efficient estimator that draws as many rows as the run."""
    table_error: float | None = None
    """The same for as many rows as the table has: about what its optimum loses on new rows. None for a pilot."""
    tuned_on_pilot: bool | None = None
    risk_is_validation_loss: bool | None = None
    cohort: int | None = None
    contenders: tuple[str, ...] = stored("contender", name="contender")
    seeds: Integers = stored("seed", name="seed")
    tuning_seeds: Integers = stored("tuning_seed", name="tuning_seed")
    setting_names: tuple[str, ...] = stored("setting", name="setting")
    setting_values: Floats = stored("contender", "setting", name="setting_value")
    """NaN where a contender has no such setting."""
    risk: Floats = stored("contender", "seed", "round")
    """It ends at infinity in a run that diverged, and is NaN in the rounds that `training.score_every` skips."""
    splits: tuple[str, ...] | None = stored("split", name="split", optional=True)
    metrics: tuple[str, ...] | None = stored("metric", name="metric", optional=True)
    score: Floats | None = stored("contender", "seed", "split", "metric", optional=True)
    references: tuple[str, ...] | None = stored("reference", name="reference", optional=True)
    reference_score: Floats | None = stored("reference", "seed", "split", "metric", optional=True)
    """Where rows are held out: the scores of the game's own run, with no schedule, and of the untrained model."""
    test_difference_error: Floats | None = stored("contender_or_reference", optional=True)
    """The standard error of the schedule's test loss minus each one's, over the test rows and the seeds."""
    clients: tuple[str, ...] | None = stored("client", name="client", optional=True)
    rounds_at_zero: Integers | None = stored("client", optional=True)
    rounds_at_bound: Integers | None = stored("client", optional=True)

    algorithms: tuple[str, ...] | None = stored("baseline", name="algorithm", optional=True)
    """Of each contender after the first. The fields from here on are what `export` needs."""
    rates: Floats | None = stored("baseline", "trained_round", "rate_type", "rate_weight", optional=True)
    """Λ. Clients or weights have rates of their own only where their bounds differ."""
    rate_type: Integers | None = stored("client", name="client_rate_type", optional=True)
    parameters: tuple[str, ...] | None = stored("parameter", name="parameter", optional=True)
    start: Floats | None = stored("parameter", optional=True)
    """The first weights, unless each seed draws its own."""
    classes: tuple[str, ...] | None = stored("class", name="class", optional=True)
    features: tuple[str, ...] | None = stored("feature", name="feature", optional=True)
    feature_mean: Floats | None = stored("feature", optional=True)
    feature_scale: Floats | None = stored("feature", optional=True)
    constant_names: tuple[str, ...] | None = stored("constant", name="constant", optional=True)
    constant_values: Floats | None = stored("baseline", "constant", name="constant_value", optional=True)
    """In place of the game's. NaN where a baseline has no such number."""

    @property
    def risk_name(self) -> str:
        """What the risk is, and so what the baselines were tuned for."""
        if self.risk_is_validation_loss:
            return "validation loss"
        return "training risk" if self.splits and not self.game.cost.target else "risk"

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
        """Whether the schedule "wins", "ties" or "loses" against the best baseline, in risk."""
        return self._paired(self.best_baseline).outcome

    @property
    def test_outcome(self) -> str | None:
        """The same for the loss on the test rows, if there are any. The verdict then goes by this."""
        return self._paired_on_test(self.best_baseline).outcome if self._losses_on("test") else None

    @property
    def best_on_test(self) -> str | None:
        """The contender or reference with the least loss on the test rows, if there are any."""
        losses = self._losses_on("test")
        return min(losses, key=lambda name: losses[name].mean(), default=None)

    @property
    def overfits(self) -> bool:
        """Whether another run fits the training rows less well than the schedule, and these test rows better."""
        train = self._losses_on("train")
        test = self._losses_on("test")
        return any(
            train[name].mean() > train["schedule"].mean()
            and (1 + NOTABLE_RISE) * loss.mean() < test["schedule"].mean()
            and paired_test(test["schedule"], loss).outcome == "loses"
            for name, loss in test.items()
        )

    @property
    def verdict(self) -> str:
        """The answer in a sentence or two: by the test rows, or else the validation rows, or else the risk."""
        return " ".join(self._findings())

    def recipe(self, contender: str) -> Recipe:
        """How to train a baseline."""
        if contender not in self.contenders:
            raise InputError(f"There is no contender {contender!r}. {suggest(str(contender), self.contenders[1:])}")
        if contender == self.contenders[0]:
            raise InputError("A report of baselines does not hold the schedule's rates. Export the result of solve.")
        if self.algorithms is None or self.rates is None or self.constant_values is None:
            raise InputError(
                "This report is from an earlier release, which did not keep the baselines' rates. Run `baselines` "
                "on the plan again, and export the new report."
            )
        if contender == DROP_FAULTY:
            raise InputError(
                f"The baseline {DROP_FAULTY!r} knows in advance who will fail and when, so it cannot be deployed. "
                "Name another contender."
            )
        index = self.contenders.index(contender) - 1
        constants = numbers_by_name(self.constant_names or (), self.constant_values[index])
        kinds = None if self.rate_type is None else dict(zip(self.clients or (), self.rate_type.tolist(), strict=True))
        return Recipe(
            _under_algorithm(self.game.training, self.algorithms[index]),
            self.rates[index],
            kinds,
            {key: np.array([value]) for key, value in constants.items()},
        )

    def _losses_on(self, split: str) -> dict[str, Floats]:
        """By seed, for each contender and reference. It is empty if there are no such rows."""
        if self.score is None or not self.metrics or not self.splits or split not in self.splits:
            return {}
        score = self.score if self.reference_score is None else np.concatenate([self.score, self.reference_score])
        names = (*self.contenders, *(self.references or ()))
        return dict(zip(names, loss_on(split, score, self.splits, self.metrics), strict=True))

    def _paired_on_test(self, name: str) -> PairedTest:
        losses = self._losses_on("test")
        errors = self.test_difference_error
        return paired_test(losses["schedule"], losses[name], None if errors is None else errors[[*losses].index(name)])

    def _findings(self) -> list[str]:
        """The answer in one sentence, and then any that qualify it."""
        if diverged := int(np.isinf(self.risk[0, :, -1]).sum()):
            return [f"The schedule loses: it diverged on {diverged} of {self.seeds.size} seeds."]
        if self.overfits:
            return list(self._overfitting())
        if self.test_outcome:
            return [self._on_test_rows()]
        against_shape = [self._in_risk(self.best_shape)] * (self.best_shape != self.best_baseline)
        return [self._in_risk(self.best_baseline), *(self._caveats() or against_shape)]

    def _overfitting(self) -> Iterator[str]:
        losses = {name: loss.mean() for name, loss in self._losses_on("test").items()}
        best = str(self.best_on_test)
        yield (
            f"The schedule overfits: on this one set of held-out rows its loss is {losses['schedule']:.3g}, and the "
            f"best there is {best}, with {losses[best]:.3g}."
        )
        if self._paired_on_test(best).outcome == "ties":
            yield "With so few rows, that may be their luck."
        if others := [name for name in (self.best_baseline, *(self.references or ())) if name != best]:
            yield f"Of the others, {'; '.join(f'{name} has {losses[name]:.3g}' for name in others)}."

    def _on_test_rows(self) -> str:
        best = self.best_baseline
        losses = self._losses_on("test")
        paired = self._paired_on_test(best)
        return (
            f"On the test rows the schedule {OUTCOME_VERBS[paired.outcome]} the best baseline, {best}: its loss is "
            f"{losses['schedule'].mean():.5g} against {losses[best].mean():.5g}, a difference of {paired.text}."
        )

    def _in_risk(self, name: str) -> str:
        paired = self._paired(name)
        role = "the best baseline" if name == self.best_baseline else "the best tuned shape"
        return (
            f"The schedule {OUTCOME_VERBS[paired.outcome]} {role}, {name}: its excess {self.risk_name} is "
            f"{self.excess_risk['schedule']:.3g} against {self.excess_risk[name]:.3g}, a difference of {paired.text}."
        )

    def _caveats(self) -> list[str]:
        """What an outcome without test rows means for new rows."""
        if self.risk_is_validation_loss:
            return ["The validation rows flatter what was fitted to them, and rows held out by data.test would not."]
        gain = -self._paired(self.best_baseline).difference
        if not (self.outcome == "wins" and self.table_error and gain < self.table_error):
            return []
        worth = "is not" if gain < _NOTABLE_SHARE_OF_TABLE_ERROR * self.table_error else "may not be"
        return [
            f"The gain {worth} worth having: on new rows, any fit to a table of this size is off by about "
            f"{self.table_error:.1g}, which data.test would show."
        ]

    def _paired(self, name: str) -> PairedTest:
        return paired_test(self.risk[0, :, -1], self.risk[self.contenders.index(name), :, -1])

    def _contender_summary(self, index: int) -> dict[str, Any]:
        name = self.contenders[index]
        risk, error = mean_and_error(self.risk[index])
        target = mean_and_error(self.risk[self.contenders.index(self.best_baseline)])[0][-1]
        reached = np.flatnonzero(np.isfinite(risk) & (risk <= target))
        summary = {
            "settings": numbers_by_name(self.setting_names, self.setting_values[index]),
            "final_risk": float(risk[-1]),
            "excess_risk": self.excess_risk[name],
            "risk_error": float(error[-1]),
            "rounds_to_reach": int(reached[0]) if reached.size else None,
            "diverged": int(np.isinf(self.risk[index, :, -1]).sum()),
            **(self._paired(name)._asdict() if index else {}),
            **dict.fromkeys(("train", "train_error", "test", "test_error")),
        }
        if index and self.test_outcome:
            summary |= {f"test_{key}": value for key, value in self._paired_on_test(name)._asdict().items()}
        if self.score is not None:
            for suffix, values in zip(("", "_error"), mean_and_error(self.score[index]), strict=True):
                for split, row in zip(self.splits or (), values.tolist(), strict=True):
                    summary[split + suffix] = dict(zip(self.metrics or (), row, strict=True))
        return summary

    def summary(self) -> dict[str, Any]:
        return {
            **self._plain("objective", "outcome", "verdict", "best_baseline", "best_shape"),
            **self._plain("least_risk", "noise_floor", "table_error"),
            **(self._plain("test_outcome", "best_on_test", "overfits") if self.test_outcome else {}),
            "tuned_for": self.risk_name,
            "tuned_on": "pilot" if self.tuned_on_pilot else "game",
            "clients_at_zero": self._by_client(self.rounds_at_zero),
            "clients_at_bound": self._by_client(self.rounds_at_bound),
            "rounds": self.risk.shape[2] - 1,
            "seeds": self.seeds.size,
            "tuning_seeds": self.tuning_seeds.size,
            "contenders": {name: self._contender_summary(index) for index, name in enumerate(self.contenders)},
            **super().summary(),
        }

    def _by_client(self, rounds: Integers | None) -> dict[str, int]:
        counts = [] if rounds is None else zip(self.clients or (), rounds.tolist(), strict=True)
        return {name: count for name, count in counts if count}

    def _notes(self) -> Iterator[str]:
        rounds = self.risk.shape[2] - 1
        is_tied = self.outcome == "ties" and not self.test_outcome
        if is_tied and self._paired(self.best_baseline).difference_error > ROUNDING:
            yield "More --seeds may break the tie."
        if self.noise_floor:
            yield f"The noise floor is {self.noise_floor:.2g}: the excess risk of an efficient fit to the drawn rows."
            if self.privacy:
                yield "That fit has no clip and no privacy noise, so a private run may be unable to come near it."
        if self.privacy:
            yield "All contenders have the game's clip, and `tune` would choose one."
        for where, counts in (("0", self.rounds_at_zero), ("control.max", self.rounds_at_bound)):
            if names := [name for name, count in self._by_client(counts).items() if 2 * count >= rounds]:
                yield (
                    f"In half of the rounds or more, the rate is {where} for {len(names):,} of "
                    f"{len(self.clients or ()):,} clients: {listed(names)}."
                )

    def _test_table(self) -> list[str]:
        rows = []
        for name, loss in self._losses_on("test").items():
            paired = self._paired_on_test(name)
            difference = paired.text if np.isfinite(paired.difference) else ""
            against = ["", ""] if name == "schedule" else [difference, paired.outcome]
            rows.append([name, f"{loss.mean():.5g}" if np.isfinite(loss).all() else "DIVERGED", *against])
        if not rows:
            return []
        loss_name = "mse" if "mse" in (self.metrics or ()) else "log_loss"
        luck = "the seeds" if self.test_difference_error is None else "the rows and the seeds"
        return [
            text_table(["", f"test {loss_name}", "the schedule's, minus it", "against it, the schedule"], rows),
            f"The test rows chose nothing. These errors cover the luck of {luck}.",
        ]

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
        answer, *qualifications = self._findings()
        risk = self.risk_name
        others = "others of the plan's own table" if self.tuned_on_pilot else "others"
        method = (
            f"The schedule ran on {self.seeds.size} fresh seeds, and the baselines were tuned for the {risk} on "
            f"{self.tuning_seeds.size} {others}. ± is a standard error. Excess is over the least {risk}, "
            f"{self.least_risk:.6g}, and the rounds needed are those to end as low as the best baseline."
        )
        parts = [
            paragraph(answer),
            paragraph(*qualifications),
            *self._test_table(),
            text_table(["", risk, "excess", "rounds needed", "against it, the schedule"], rows),
            paragraph(method, *self._notes()),
            "\n".join(["Tuned settings, in which rate, first and last are multipliers Λ:", *settings]),
        ]
        if self.splits and self.metrics:
            split = next(name for name in ("test", "validation", "train") if name in self.splits)
            rows = [
                [name, *(_with_error(own[split][metric], own[f"{split}_error"][metric]) for metric in self.metrics)]
                for name, own in contenders.items()
            ]
            parts.append(text_table(["± over seeds", *(f"{split} {metric}" for metric in self.metrics)], rows))
        return self.with_privacy_line("\n\n".join(filter(None, parts)))


def _under_algorithm(training: Training, name: str) -> Training:
    """A baseline does the game's local work, even if that is one full step."""
    if name == training.algorithm_name:
        return training
    work = {"local_steps": 1, "epochs": None, "batch": "all"} if training.takes_one_full_step else {}
    return training.model_copy(update={"algorithm": name, "step": training.base_rate, **work})


def _with_error(value: float, error: float) -> str:
    return "undefined" if np.isnan(value) else f"{value:.5g} ± {error:.1g}"
