"""Reading the JSON file of `mfgfl export`, of this release or an earlier one."""

import os
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, FiniteFloat, ValidationError, model_validator

from mfgfl.errors import InputError, suggest
from mfgfl.text import composed, read_text

Rate = FiniteFloat | list[FiniteFloat]
"""A list, by weight, for a diagonal plan."""

NO_RATES = "The plan has no rates for the client"


class RatesFile(BaseModel):
    rounds: int
    local_steps: int
    batch: int | Literal["all"]
    parameters: list[str]
    notes: list[str]
    learning_rates: dict[str, list[Rate]]
    shared_rates: list[Rate] | None = None
    server_step: list[FiniteFloat] | None = None
    server_momentum: list[FiniteFloat] | None = None
    fraction: float = 1.0
    sampling: Literal["uniform", "size", "size_without_replacement"] = "uniform"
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
        lists = [*self.learning_rates.values(), self.shared_rates, self.server_step, self.server_momentum]
        if any(values is not None and len(values) != self.rounds for values in lists):
            raise ValueError(f"each list by round should have {self.rounds} entries")
        return self

    @property
    def averages_by_size(self) -> bool:
        if self.averaging:
            return self.averaging == "size"
        # The first release says it only in a note.
        return not any("averages the clients' models uniformly" in note for note in self.notes)

    @property
    def moves_server(self) -> bool:
        return any(step != 1 for step in self.server_step or ()) or any(self.server_momentum or ())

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
