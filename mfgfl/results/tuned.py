"""What `tune` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mfgfl.errors import InputError, suggest
from mfgfl.game.training_settings import ALGORITHMS
from mfgfl.game.user_algorithm import UserAlgorithm
from mfgfl.results.recipe import Recipe, numbers_by_name
from mfgfl.results.record import not_stored, stored
from mfgfl.results.result import PrivateResult
from mfgfl.results.tables import paragraph, printable, text_table
from mfgfl.rounding import rounded_text
from mfgfl_solvers.runtime.arrays import Floats, Integers

AS_GIVEN = "as given"
CLEAR_ERRORS = 2.0
"""A gain is clear if it is over so many standard errors."""
_FIGURES = ("validation_loss", "validation_gain", "test_loss", "test_gain", "judged_gain")
_FREEDOMS = {
    "constants": "tuned constants",
    "scaled": "tuned constants, and a rate for each column by its scale",
    "by round": "curves by round",
    "by column": "curves by round, and a rate for each column",
    "by category": "curves by round, and a rate for each column and category",
    "by client": "curves by round for each client",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuned(PrivateResult):
    """A recommendation, and the contenders that it was chosen from. The first is the game as given.

    A loss is the model's own mean loss without the l2 penalty, which for a regression is half the mean squared error.
    Its error is one standard error, over the held-out rows and the seeds.
    """

    group_name: ClassVar[str] = "tuned"

    recommended: str
    folds: int
    validation_rows: int
    test_rows: int | None = None
    cohort: int
    seconds: float
    rules: dict[str, UserAlgorithm] = not_stored(default_factory=dict, compare=False)
    """The user's algorithms by name, which a file does not hold."""

    contenders: tuple[str, ...] = stored("contender", name="contender")
    algorithms: tuple[str, ...] = stored("contender", name="algorithm")
    freedoms: tuple[str, ...] = stored("contender", name="freedom")
    """"as given", "constants", "scaled", "by round", "by column", "by category" or "by client"."""
    validation_loss: Floats = stored("contender")
    """On fresh seeds. It flatters a contender that was fitted to these rows."""
    validation_loss_error: Floats = stored("contender")
    validation_gain: Floats = stored("contender")
    """The loss as given, minus the contender's, on the same rows and seeds."""
    validation_gain_error: Floats = stored("contender")
    judged_gain: Floats = stored("contender")
    """For a plan by gradient: its gain over the one it started from, on rows that it was not fitted to."""
    judged_gain_error: Floats = stored("contender")
    test_loss: Floats | None = stored("contender", optional=True)
    test_loss_error: Floats | None = stored("contender", optional=True)
    test_gain: Floats | None = stored("contender", optional=True)
    test_gain_error: Floats | None = stored("contender", optional=True)
    test_seeds: Integers | None = stored("seed", name="seed", optional=True)
    scored_rounds: Integers | None = stored("scored_round", name="scored_round", optional=True)
    given_by_round: Floats | None = stored("scored_round", optional=True)
    recommended_by_round: Floats | None = stored("scored_round", optional=True)
    """These two are test losses."""

    rates: Floats = stored("contender", "round")
    rate_factors: Floats = stored("contender", "parameter")
    """Λ is `rates` × `rate_factors`."""
    clients: tuple[str, ...] = stored("client", name="client")
    """Those with training rows."""
    client_rates: Floats | None = stored("round", "client", optional=True)
    """In place of `rates`, for the contender by client."""
    setting_names: tuple[str, ...] = stored("setting", name="setting")
    setting_values: Floats = stored("contender", "setting", name="setting_value")
    constant_names: tuple[str, ...] = stored("constant", name="constant")
    constant_values: Floats = stored("contender", "constant", "round", name="constant_value")
    """These and the settings are NaN where a contender has no such number."""

    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    classes: tuple[str, ...] | None = stored("class", name="class", optional=True)
    features: tuple[str, ...] = stored("feature", name="feature")
    feature_mean: Floats = stored("feature")
    feature_scale: Floats = stored("feature")
    start: Floats | None = stored("parameter", optional=True)
    """The first weights, unless each seed draws its own."""

    @property
    def algorithm(self) -> str:
        """The name of the recommended algorithm."""
        return self.algorithms[self._index()]

    @property
    def settings(self) -> dict[str, float]:
        """The recommendation's tuned numbers. `first` and `last` are its Λ in the first and the last round."""
        return self._settings(self._index())

    @property
    def rounds_to_match(self) -> int | None:
        """From which round on the recommendation's test loss is at most the final one of the game as given."""
        if self.scored_rounds is None or self.given_by_round is None or self.recommended_by_round is None:
            return None
        if self.test_loss is not None and np.isinf(self.test_loss[0]):
            return None
        is_as_good = np.minimum.accumulate((self.recommended_by_round <= self.given_by_round[-1])[::-1])[::-1]
        return int(self.scored_rounds[is_as_good][0]) if is_as_good.any() else None

    def recipe(self, contender: str | None = None) -> Recipe:
        """How to train the recommendation, or another contender."""
        index = self._index(contender)
        name = self.algorithms[index]
        algorithm = name if name in ALGORITHMS else self.rules.get(name, UserAlgorithm(name=name))
        by_client = self.client_rates if self.freedoms[index] == "by client" else None
        curves = self.rates[index][:, None] if by_client is None else by_client
        factors = self.rate_factors[index]
        constants = numbers_by_name(self.constant_names, self.constant_values[index])
        return Recipe(
            self.game.training.model_copy(update={"algorithm": algorithm}),
            curves[..., None] * (factors if np.ptp(factors) else factors[:1]),
            None if by_client is None else {client: kind for kind, client in enumerate(self.clients)},
            {key: np.array(values if np.ptp(values) else values[:1]) for key, values in constants.items()},
        )

    @property
    def verdict(self) -> str:
        """The answer, in a few sentences."""
        return " ".join(self._findings())

    def summary(self) -> dict[str, Any]:
        keys = ("recommended", "algorithm", "settings", "verdict", "folds", "validation_rows", "test_rows", "seconds")
        contenders = {name: self._contender_summary(index) for index, name in enumerate(self.contenders)}
        needed = self.rounds_to_match
        return {
            **self._plain(*keys),
            **{key: contenders[self.recommended][key] for key in ("freedom", "test_gain", "test_gain_error")},
            "rounds": self.rates.shape[1],
            "rounds_saved": None if needed is None else (self.rates.shape[1] - needed) * (self.recommended != AS_GIVEN),
            "contenders": contenders,
            **super().summary(),
        }

    def report(self) -> str:
        splits = ["validation"] + ["test"] * (self.test_loss is not None)
        contenders = self.summary()["contenders"]
        order = sorted(
            contenders,
            key=lambda name: (name != self.recommended, name != AS_GIVEN, contenders[name]["validation_loss"]),
        )
        rows = [
            [name, *(cell for split in splits for cell in _cells(contenders[name], split, name == AS_GIVEN))]
            for name in order
        ]
        header = ["", *(title for split in splits for title in (f"{split} loss", "gain"))]
        advice, figures, *qualifications = self._findings()
        parts = [
            paragraph(advice, figures),
            paragraph(*qualifications, *self._recommendation()),
            text_table(header, rows),
            paragraph(*self._notes()),
        ]
        return self.with_privacy_line("\n\n".join(filter(None, parts)))

    def _findings(self) -> Iterator[str]:
        """The answer in two sentences, and then any that qualifies it."""
        index = self._index()
        if self.recommended == AS_GIVEN:
            yield "Keep your settings: there is nothing to gain."
            yield "On the validation rows, no tuned contender beats the game as given by more than luck could."
            return
        choice = f"{printable(self.algorithm)} with {_FREEDOMS[self.freedoms[index]]}"
        split = "validation" if self.test_loss is None else "test"
        losses = getattr(self, f"{split}_loss")
        gain, error = (getattr(self, f"{split}_gain{suffix}")[index] for suffix in ("", "_error"))
        is_contradicted = gain < -CLEAR_ERRORS * error
        opening = "The test rows contradict the validation rows, which chose" if is_contradicted else "Use"
        yield f"{opening} {choice}."
        own_loss = f"Its {split} loss is {losses[index]:.4g}"
        if np.isinf(losses[0]):
            yield f"{own_loss}, and the game as given diverges."
            return
        yield f"{own_loss} against {losses[0]:.4g} as given, a gain of {gain:.2g} ± {error:.1g}."
        rounds = self.rates.shape[1]
        if is_contradicted:
            yield "The validation rows may be too few, or unlike the test rows. It is safer to keep your settings."
        elif gain <= CLEAR_ERRORS * error:
            yield "That is within two standard errors, so there may be nothing to gain."
        elif (needed := self.rounds_to_match) and needed < rounds:
            yield f"It does as well as the game as given in {needed} of the {rounds} rounds."

    def _index(self, contender: str | None = None) -> int:
        """The position of a contender, or of the recommended one."""
        name = self.recommended if contender is None else contender
        if name not in self.contenders:
            raise InputError(f"There is no contender {name!r}. {suggest(str(name), self.contenders)}")
        return self.contenders.index(name)

    def _settings(self, index: int) -> dict[str, float]:
        ends = {"first": float(self.rates[index, 0]), "last": float(self.rates[index, -1])}
        return numbers_by_name(self.setting_names, self.setting_values[index]) | ends

    def _contender_summary(self, index: int) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "algorithm": self.algorithms[index],
            "freedom": self.freedoms[index],
            "settings": self._settings(index),
        }
        for key in (name + suffix for name in _FIGURES for suffix in ("", "_error")):
            values = getattr(self, key)
            summary[key] = None if values is None or np.isnan(values[index]) else float(values[index])
        return summary

    def _recommendation(self) -> Iterator[str]:
        if self.recommended == AS_GIVEN:
            return
        index = self._index()
        rates = self.game.training.step * self.rates[index]
        factors = self.rate_factors[index]
        parts = [f"The learning rate goes from {rates[0]:.3g} in the first round to {rates[-1]:.3g} in the last"]
        parts += ["on average over the clients"] * (self.freedoms[index] == "by client")
        parts += [f"times a factor by column, from {factors.min():.2g} to {factors.max():.2g}"] * bool(np.ptp(factors))
        yield ", ".join(parts) + "."
        constants = [
            f"{printable(key)} " + (f"{values[0]:.3g}" if values.size == 1 else f"{values[0]:.3g} to {values[-1]:.3g}")
            for key, values in self.recipe().constants.items()
        ]
        if constants:
            yield f"The constants are {', '.join(constants)}."

    def _notes(self) -> Iterator[str]:
        folds = f" in {self.folds} folds" * (self.folds > 1)
        seconds = rounded_text(self.seconds)
        yield f"The choice took {seconds} s, and went by {self.validation_rows:,} validation rows{folds}."
        if self.recommended != AS_GIVEN:
            yield "It is the simplest contender that is as good as the best, and clearly beats the game as given."
        is_unproven = self.judged_gain <= self.judged_gain_error
        if unproven := [freedom for freedom, is_so in zip(self.freedoms, is_unproven, strict=True) if is_so]:
            yield f"Freedom {' or '.join(unproven)} showed no clear gain on rows that it was not fitted to."
        yield "A gain is over the game as given, ± one standard error."
        if self.test_rows is None:
            yield "Validation rows flatter what was chosen by them. For a figure that is free of that, set data.test."
        else:
            yield f"The {self.test_rows:,} test rows chose nothing."


def _cells(contender: dict[str, Any], split: str, is_given: bool) -> list[str]:
    loss, gain, error = (contender[f"{split}_{key}"] for key in ("loss", "gain", "gain_error"))
    if np.isinf(loss):
        return ["DIVERGED", ""]
    return [f"{loss:.5g}", "" if is_given or error is None else f"{gain:+.2g} ± {error:.1g}"]
