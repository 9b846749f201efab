"""The [training] and [privacy] tables."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator, field_validator, model_validator

from mfgfl.game.section import AS_IS, Count, Flag, Fraction, NonNegative, Positive, Section, Seed
from mfgfl.game.user_algorithm import UserAlgorithm, as_user_algorithm
from mfgfl.warnings import Code, CodedWarning

_MOST_BATCH_ROWS = 10**9


class AlgorithmSettings(NamedTuple):
    keys: tuple[str, ...] = ()
    """The keys of [training] that belong to this algorithm. Its `build` function gets them."""
    why_no_game: str = ""
    """A clause that says why the game cannot model this algorithm, or "". `solve` can then only plan its run."""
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

_USERS_ALGORITHM = AlgorithmSettings(why_no_game="it has rules of its own")


def _name_or_users(value: Any, as_name: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, str):
        return as_name(value)
    algorithm = as_user_algorithm(value)
    if algorithm.name in ALGORITHMS:
        raise ValueError(f"{algorithm.name!r} is a built-in algorithm's name. Give yours another")
    return algorithm


if TYPE_CHECKING:
    AlgorithmChoice = Any
else:
    AlgorithmChoice = Annotated[Literal[tuple(ALGORITHMS)], WrapValidator(_name_or_users), AS_IS]

_Decay = Annotated[NonNegative, Field(lt=1)]


class Training(Section):
    """The federated algorithm. It also sets a game's clock and its gradient noise."""

    algorithm: AlgorithmChoice = "fedavg"
    """The rules by which the clients train and the server combines their work. In Python it may also be an
    `mfgfl.algorithms.Algorithm`."""
    rounds: Count | None = None
    """The number of rounds. The default is as many as fill `horizon`."""
    local_steps: Count = 10
    """A client's SGD steps in a round, each on a batch drawn with replacement."""
    epochs: Count | None = None
    """In place of `local_steps`: a client's passes over its rows in a round, each shuffled anew. A short last batch
    counts as a step."""
    batch: int | Literal["all"] = 10
    """The rows in a minibatch, or `"all"`."""
    step: Positive = 0.01
    """η, the base learning rate. The actual rate is ηΛ, where Λ is the schedule."""
    server_step: Positive = 1.0
    """s, the server's learning rate: the multiple of the averaged update by which it moves. FedAdam, FedYogi and
    FedAdagrad move each weight by about s a round, so give them a small one."""
    server_momentum: _Decay = 0.9
    """β, the server's momentum in FedAvgM, FedAdam, FedYogi and FedAdagrad."""
    server_beta2: _Decay = 0.99
    """β₂, the decay of the second moment in FedAdam and FedYogi."""
    server_epsilon: Positive = 1e-3
    """τ, which FedAdam, FedYogi and FedAdagrad add to the root of the second moment."""
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    """C, the share of clients in each round's cohort. Of the p clients that have training rows, a cohort has Cp,
    rounded to the nearest, and at least one."""
    cohort: Count | None = None
    """In place of `fraction`: the number of clients in each round."""
    stragglers: Fraction = 0.0
    """The share of each cohort, rounded to the nearest client, that does not finish its round. A cohort in which nobody
    could finish is refused."""
    sampling: Literal["uniform", "size", "size_without_replacement", "poisson"] = "uniform"
    """How a cohort is drawn. `"uniform"` draws without replacement. `"size"` draws in proportion to the clients' rows,
    with replacement, and `"size_without_replacement"` draws likewise but never repeats a client. Under `"poisson"`
    each client joins each round by itself, and `cohort` or `fraction` gives the expected size."""
    averaging: Literal["size", "uniform"] = "size"
    """Whether the server weighs the clients by their rows or equally. If `sampling` goes by size too, a client's size
    counts twice, and the run warns."""
    proximal: NonNegative = 0.0
    """μ, FedProx's pull towards the server's model."""
    q: NonNegative = 0.0
    """q-FFL's exponent. A larger q gives more weight to the clients with the highest loss."""
    lipschitz: Positive | None = None
    """L, q-FFL's estimate of the gradient's Lipschitz constant. The default is 1 / `step`."""
    inner_step: NonNegative = 0.01
    """α, the size of Per-FedAvg's adaptation step."""
    first_order: Flag = False
    """Whether Per-FedAvg leaves out its Hessian term."""
    score_every: Count = 1
    """`train` and `forecast` measure the risk and the metrics at the start, after every so many rounds, and at the end.
    The weights do not depend on it."""
    precision: Literal["float64", "float32"] = "float64"
    """The precision of the table, the weights and the predictions."""
    seed: Seed = 0
    """The seed of the start, the cohorts, the batches and the noise. `[data]` has seeds of its own."""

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

    @model_validator(mode="after")
    def _fraction_or_cohort(self) -> Self:
        if self.cohort is not None and "fraction" in self.model_fields_set:
            raise ValueError("give fraction or cohort, not both")
        return self

    @property
    def cohort_key(self) -> str:
        """The key that sets a cohort's size."""
        return "cohort" if self.cohort else "fraction"

    @property
    def algorithm_name(self) -> str:
        return self.algorithm.name if isinstance(self.algorithm, UserAlgorithm) else self.algorithm

    @property
    def traits(self) -> AlgorithmSettings:
        return _USERS_ALGORITHM if isinstance(self.algorithm, UserAlgorithm) else ALGORITHMS[self.algorithm]

    @property
    def is_averaged_sgd(self) -> bool:
        """Whether the clients take plain or proximal SGD steps, and the server averages, with momentum at the most."""
        return not self.traits.why_no_game or self.algorithm == "fedavgm"

    @property
    def takes_one_full_step(self) -> bool:
        return self.traits.takes_one_full_step

    @property
    def steps_per_round(self) -> int:
        """A round lasts this many times `step` on the game's clock, with `epochs` too."""
        return 1 if self.takes_one_full_step else self.local_steps

    @property
    def batch_rows(self) -> int | None:
        """The rows in a minibatch, or None for a full batch."""
        return None if self.takes_one_full_step or self.batch == "all" else self.batch

    @property
    def base_rate(self) -> float:
        """What Λ multiplies. After one step of 1/L, q-FedAvg's L (w − w_k) is the gradient that q-FedSGD sends."""
        return 1 / self.lipschitz if self.algorithm == "qfedsgd" and self.lipschitz else self.step

    @property
    def rule_settings(self) -> dict[str, Any]:
        """The values of the algorithm's own keys."""
        values = dict(self) | {"lipschitz": self.lipschitz or 1 / self.step}
        return {key: values[key] for key in self.traits.keys}

    @property
    def proximal_strength(self) -> float:
        return self.proximal if self.algorithm == "fedprox" else 0.0

    def overruled_by_plan(self) -> list[CodedWarning]:
        """Warnings of the server's keys that a plan with its own server steps ignores."""
        keys = ["server_step"] * (self.server_step != 1) + ["server_momentum"] * (self.algorithm == "fedavgm")
        return [
            Code.IGNORED_SETTING(f"training.{key} is ignored: the plan has its own for each round.") for key in keys
        ]

    def inapplicable(self) -> dict[str, str]:
        reasons = {}
        if self.epochs is not None:
            reasons["local_steps"] = "training goes by epochs"
        if self.cohort is not None:
            reasons["fraction"] = "training.cohort sets the clients of a round"
        if self.takes_one_full_step:
            for key in ("local_steps", "epochs", "batch"):
                reasons[key] = f"{self.algorithm} takes one full-batch step a round"
        if self.algorithm == "centralized":
            for key in ("fraction", "cohort", "stragglers", "sampling", "averaging", "server_step"):
                reasons[key] = "centralized training pools all rows"
        for key in type(self).model_fields:
            owners = [name for name, algorithm in ALGORITHMS.items() if key in algorithm.keys]
            if owners and key not in self.traits.keys:
                reasons[key] = "it belongs to " + " and ".join(filter(None, [", ".join(owners[:-1]), owners[-1]]))
        return reasons


class Privacy(Section):
    """Differential privacy for whole clients: each update is clipped, and their sum gets Gaussian noise."""

    clip: Positive
    """C, the greatest length of a client's update."""
    noise_multiplier: NonNegative | None = None
    """z. The noise of each weight's sum has the standard deviation zC. At 0 the run only clips, and ε is infinite."""
    epsilon: Annotated[Positive, Field(ge=0.01, le=1e6)] | None = None
    """In place of `noise_multiplier`: the budget ε for all rounds, from which the noise is found."""
    delta: Annotated[Positive, Field(ge=1e-12, lt=1)]
    """δ. It should be well below one over the number of clients."""
    population: Count | None = None
    """The real fleet's number of clients, if the table is a pilot that stands for it."""

    @model_validator(mode="after")
    def _noise_or_budget(self) -> Self:
        if (self.noise_multiplier is None) == (self.epsilon is None):
            raise ValueError("give either noise_multiplier, to get ε, or epsilon, to get the noise")
        return self
