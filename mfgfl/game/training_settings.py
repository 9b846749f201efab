"""The [training] table."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mfgfl.game.section import Count, Flag, Fraction, NonNegative, Positive, Section, Seed


class Training(Section):
    """The federated algorithm. It also sets a game's clock and its gradient noise."""

    algorithm: Literal["fedsgd", "fedavg", "fedprox", "qfedsgd", "qfedavg", "perfedavg", "centralized"] = "fedavg"
    rounds: Count | None = None
    local_steps: Count = 10
    epochs: Count | None = None
    batch: int | Literal["all"] = 10
    step: Positive = 0.01
    server_step: Positive = 1.0
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    stragglers: Fraction = 0.0
    sampling: Literal["uniform", "size"] = "uniform"
    averaging: Literal["size", "uniform"] = "size"
    proximal: NonNegative = 0.0
    q: NonNegative = 0.0
    lipschitz: Positive | None = None
    inner_step: NonNegative = 0.01
    first_order: Flag = False
    precision: Literal["float64", "float32"] = "float64"
    seed: Seed = 0

    @field_validator("batch", mode="before")
    @classmethod
    def _rows_or_all(cls, batch: Any) -> Any:
        if batch != "all" and not (type(batch) is int and 1 <= batch <= 10**9):
            raise ValueError(f'should be a positive whole number of rows or "all", not {batch!r}')
        return batch

    @model_validator(mode="after")
    def _steps_or_epochs(self) -> Self:
        if self.epochs is not None and "local_steps" in self.model_fields_set:
            raise ValueError("give local_steps or epochs, not both")
        return self

    @property
    def takes_one_full_step(self) -> bool:
        return self.algorithm in ("fedsgd", "qfedsgd")

    @property
    def steps_per_round(self) -> int:
        """A round lasts this many times `step` on the game's clock, with `epochs` too."""
        return 1 if self.takes_one_full_step else self.local_steps

    @property
    def batch_rows(self) -> int | None:
        """None for a full batch."""
        return None if self.takes_one_full_step or self.batch == "all" else self.batch

    @property
    def proximal_strength(self) -> float:
        return self.proximal if self.algorithm == "fedprox" else 0.0

    def inapplicable(self) -> dict[str, str]:
        reasons = {}
        if self.epochs is not None:
            reasons["local_steps"] = "training goes by epochs"
        if self.takes_one_full_step:
            for key in ("local_steps", "epochs", "batch"):
                reasons[key] = f"{self.algorithm} takes one full-batch step a round"
        if self.algorithm == "centralized":
            for key in ("fraction", "stragglers", "sampling", "averaging", "server_step"):
                reasons[key] = "centralized training pools all rows"
        for keys, algorithms in (
            (("proximal",), ("fedprox",)),
            (("q", "lipschitz"), ("qfedsgd", "qfedavg")),
            (("inner_step", "first_order"), ("perfedavg",)),
        ):
            if self.algorithm not in algorithms:
                reasons |= dict.fromkeys(keys, f"it belongs to {' and '.join(algorithms)}")
        return reasons
