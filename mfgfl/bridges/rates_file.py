"""Reading the JSON file of `mfgfl export`, of this release or an earlier one."""

import math
import os
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError, model_validator

from mfgfl.errors import InputError, suggest
from mfgfl.text import composed, read_text

Rate = FiniteFloat | list[FiniteFloat]
"""A list, by weight, for a diagonal plan."""

NO_RATES = "The plan has no rates for the client"
"""Begins a client's error, by which Flower's server recognises it."""
PLAIN_STEP_ALGORITHMS = ("fedsgd", "fedavg", "fedprox", "fedavgm", "fedadam", "fedyogi", "fedadagrad")
"""The algorithms whose clients take SGD's steps on a loss."""

_Clip = Annotated[FiniteFloat, Field(gt=0)]


class PlannedPrivacy(BaseModel):
    epsilon: FiniteFloat | None
    """It is None if there is no noise."""
    delta: Annotated[float, Field(ge=1e-12, lt=1)]
    noise_multiplier: Annotated[FiniteFloat, Field(ge=0)]
    clip: _Clip | list[_Clip]
    population: PositiveInt
    expected_cohort: PositiveInt
    joining_probability: FiniteFloat | None

    def clip_in(self, round_index: int) -> float:
        return self.clip[round_index] if isinstance(self.clip, list) else self.clip


class RatesFile(BaseModel):
    named_algorithm: str | None = Field(None, alias="algorithm")
    settings: dict[str, FiniteFloat | list[FiniteFloat]] = {}
    proximal: FiniteFloat = 0.0
    rounds: int
    local_steps: int | None
    epochs: int | None = None
    batch: int | Literal["all"]
    model: str | None = None
    parameters: list[str]
    notes: list[str]
    learning_rates: dict[str, list[Rate]]
    shared_rates: list[Rate] | None = None
    server_step: list[FiniteFloat] | None = None
    server_momentum: list[FiniteFloat] | None = None
    fraction: float = 1.0
    cohort: int | None = None
    sampling: Literal["uniform", "size", "size_without_replacement", "poisson"] = "uniform"
    privacy: PlannedPrivacy | None = None
    averaging: Literal["size", "uniform"] | None = None

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        remedy = "Write one with: mfgfl export PLAN.h5 -o rates.json"
        if Path(path).suffix.lower() in (".h5", ".hdf5"):
            raise InputError(f"{path} is a saved result, and not a plan's JSON file. {remedy}")
        try:
            return cls.model_validate_json(read_text(Path(path)))
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join(filter(None, [".".join(map(str, first["loc"][:3])), first["msg"]]))
            raise InputError(f"{path} is not a plan's JSON file ({cause}). {remedy}") from None

    @model_validator(mode="after")
    def _lists_fit_rounds(self) -> Self:
        clip = self.privacy.clip if self.privacy else None
        lists = [*self.learning_rates.values(), self.shared_rates, self.server_step, self.server_momentum, clip]
        if any(isinstance(own, list) and len(own) != self.rounds for own in [*lists, *self.settings.values()]):
            raise ValueError(f"each list by round should have {self.rounds} entries")
        if bool(self.local_steps) == bool(self.epochs):
            raise ValueError("it should have either local_steps or epochs")
        if not (self.learning_rates or self.shared_rates):
            raise ValueError("it has no rates")
        return self

    @model_validator(mode="after")
    def _privacy_fits_the_rest(self) -> Self:
        if not (privacy := self.privacy):
            return self
        share = privacy.expected_cohort / privacy.population
        joining = privacy.joining_probability
        agreements = {
            "cohort": self.cohort == privacy.expected_cohort <= privacy.population,
            "fraction": math.isclose(self.fraction, share),
            "sampling": math.isclose(joining or 0, share) if self.sampling == "poisson" else joining is None,
            "averaging": self.averaging == "uniform",
            "settings": self.settings.get("clip", privacy.clip) == privacy.clip,
        }
        if keys := [key for key, agrees in agreements.items() if not agrees]:
            raise ValueError(f"its privacy contradicts its {keys[0]}")
        return self

    @property
    def algorithm(self) -> str:
        """The algorithm's name. A file of the first release has none, and is for FedAvg or FedProx."""
        return self.named_algorithm or ("fedprox" if self.proximal else "fedavg")

    @cached_property
    def constants(self) -> dict[str, list[float]]:
        """Each setting as a list: by round, or of one number for all rounds. A top-level key overrules `settings`."""
        own_keys = {key: own for key in ("server_step", "server_momentum", "proximal") if (own := getattr(self, key))}
        numbers = {"server_step": 1.0} | self.settings | own_keys
        return {key: own if isinstance(own, list) else [own] for key, own in numbers.items()}

    @property
    def is_of_module(self) -> bool:
        """Whether the model is a user's PyTorch module."""
        return self.model == "torch"

    @property
    def is_diagonal(self) -> bool:
        return isinstance((self.shared_rates or next(iter(self.learning_rates.values())))[0], list)

    @property
    def averages_by_size(self) -> bool:
        if self.averaging:
            return self.averaging == "size"
        # The first release says it only in a note.
        return not any("averages the clients' models uniformly" in note for note in self.notes)

    @property
    def moves_server(self) -> bool:
        """Whether the server does more than average."""
        has_momentum = any(self.constants.get("server_momentum", ()))
        is_adaptive = "server_epsilon" in self.constants
        return any(step != 1 for step in self.constants["server_step"]) or has_momentum or is_adaptive

    @cached_property
    def by_client(self) -> dict[str, list[Rate]]:
        return {composed(name): rates for name, rates in self.learning_rates.items()}

    def rates_of(self, client: str) -> list[Rate]:
        if (rates := self.by_client.get(composed(client), self.shared_rates)) is None:
            raise unknown_client(client, list(self.by_client))
        return rates


def unknown_client(client: str, known: list[str]) -> InputError:
    return InputError(
        f"{NO_RATES} {client!r}. {suggest(client, known)} Only a plan with control.shared = true serves new clients."
    )
