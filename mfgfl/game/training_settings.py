"""The [training] table."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from mfgfl.game.section import Count, Flag, Fraction, NonNegative, Positive, Section, Seed
from mfgfl.warnings import Code, CodedWarning

_MOST_BATCH_ROWS = 10**9


class AlgorithmSettings(NamedTuple):
    keys: tuple[str, ...] = ()
    """Its own keys of [training]. Its `build` gets them, and `server_step`."""
    why_no_game: str = ""
    """Why `solve` refuses it, if it does."""
    rules_of: str = ""
    """The algorithm whose file it uses, if it has none in mfgfl_solvers/federated/algorithms."""
    takes_one_full_step: bool = False
    keeps_partial_work: bool = False
    """Whether a straggler's unfinished work counts."""


_FAIR = ("q", "lipschitz"), "its server reweights the clients by their losses, so it is not their average"
_ADAPTIVE = "its server rescales each weight's step by that weight's past moves, so it is not the clients' average"

ALGORITHMS = {
    "fedsgd": AlgorithmSettings(rules_of="fedavg", takes_one_full_step=True),
    "fedavg": AlgorithmSettings(),
    "fedprox": AlgorithmSettings(("proximal",), keeps_partial_work=True),
    "fedavgm": AlgorithmSettings(("server_momentum",), "its server has momentum, so it is not the clients' average"),
    "fedadam": AlgorithmSettings(("server_momentum", "server_beta2", "server_epsilon"), _ADAPTIVE),
    "fedyogi": AlgorithmSettings(("server_momentum", "server_beta2", "server_epsilon"), _ADAPTIVE),
    "fedadagrad": AlgorithmSettings(("server_momentum", "server_epsilon"), _ADAPTIVE),
    "scaffold": AlgorithmSettings((), "its clients correct their gradients by control variates from earlier rounds"),
    "fednova": AlgorithmSettings(
        (), "it rescales moves by unequal numbers of steps, and the game has one clock for all", keeps_partial_work=True
    ),
    "qfedsgd": AlgorithmSettings(*_FAIR, rules_of="qfedavg", takes_one_full_step=True),
    "qfedavg": AlgorithmSettings(*_FAIR),
    "perfedavg": AlgorithmSettings(
        ("inner_step", "first_order"),
        "its clients follow the gradient after an adaptation step, not that of their loss",
    ),
    "centralized": AlgorithmSettings((), "it has no clients to play one", rules_of="fedavg"),
}

if TYPE_CHECKING:
    AlgorithmName = str
else:
    AlgorithmName = Literal[tuple(ALGORITHMS)]

_Decay = Annotated[NonNegative, Field(lt=1)]


class Training(Section):
    """The federated algorithm. It also sets a game's clock and its gradient noise."""

    algorithm: AlgorithmName = "fedavg"
    rounds: Count | None = None
    local_steps: Count = 10
    epochs: Count | None = None
    batch: int | Literal["all"] = 10
    step: Positive = 0.01
    server_step: Positive = 1.0
    server_momentum: _Decay = 0.9
    server_beta2: _Decay = 0.99
    server_epsilon: Positive = 1e-3
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    stragglers: Fraction = 0.0
    sampling: Literal["uniform", "size", "size_without_replacement"] = "uniform"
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
        if type(batch) is int and batch > _MOST_BATCH_ROWS:
            raise ValueError(f'should be at most {_MOST_BATCH_ROWS:,} rows, not {batch:,}. For every row, write "all"')
        if batch != "all" and not (type(batch) is int and batch >= 1):
            raise ValueError(f'should be a positive whole number of rows or "all", not {batch!r}')
        return batch

    @model_validator(mode="after")
    def _steps_or_epochs(self) -> Self:
        if self.epochs is not None and "local_steps" in self.model_fields_set:
            raise ValueError("give local_steps or epochs, not both")
        return self

    @property
    def takes_one_full_step(self) -> bool:
        return ALGORITHMS[self.algorithm].takes_one_full_step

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

    def overruled_by_plan(self) -> list[CodedWarning]:
        """For a run whose server follows a plan."""
        keys = ["server_step"] * (self.server_step != 1) + ["server_momentum"] * (self.algorithm == "fedavgm")
        return [Code.IGNORED_SETTING(f"training.{key} is ignored: the plan has its own for each round.") for key in keys]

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
        for key in type(self).model_fields:
            owners = [name for name, algorithm in ALGORITHMS.items() if key in algorithm.keys]
            if owners and self.algorithm not in owners:
                reasons[key] = "it belongs to " + " and ".join(filter(None, [", ".join(owners[:-1]), owners[-1]]))
        return reasons
