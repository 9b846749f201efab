"""The tables of a game, but for [data], [training] and [privacy]. Each key's docstring goes into the manual."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from mfgfl.game.interactions import AnyInteraction
from mfgfl.game.losses import AnyLoss
from mfgfl.game.section import (
    AS_IS,
    Count,
    Flag,
    Fraction,
    Name,
    NonNegative,
    Number,
    Positive,
    Section,
    UserFunction,
    Vector,
    Widths,
    as_user_function,
    per_weight,
)


def _noise(value: Any) -> Any:
    if isinstance(value := as_user_function(value), UserFunction):
        return value
    if isinstance(value, Mapping) and value.get("kind") == "python":
        return UserFunction.model_validate(value)
    if not (isinstance(value, list | tuple) and any(isinstance(row, list | tuple) for row in value)):
        return per_weight(value, lowest=0.0)
    lengths = {len(row) if isinstance(row, list | tuple) else 0 for row in value}
    if len(lengths) > 1 or 0 in lengths or not all(type(entry) in (int, float) for row in value for entry in row):
        raise ValueError(f"a matrix should have one row of numbers for each weight, all of one length, not {value!r}")
    return tuple(map(per_weight, value))


Noise = Annotated[Any, PlainValidator(_noise), AS_IS]
"""`Widths`, a matrix with one row a weight, or a callable."""


class Client(Section):
    """A type of client: infinitely many clients that share a loss and differ only in their noise.

    With `[data]`, a `[[client]]` names one of the table's clients, and sets only its `noise`, `min` and `max`.
    """

    name: Name | None = None
    """The name in reports and in `--set client.NAME.KEY`. The default is the client's position, from 1."""
    share: NonNegative = 1.0
    """α, this type's share of the federation. The shares are scaled to add up to 1."""
    loss: AnyLoss | None = None
    """L_k, the loss that this type descends."""
    gradient_noise: Widths = 0.0
    """s, the noise in this type's gradients. The learning rate Λ multiplies it."""
    noise: Noise | None = None
    """This client's own σ, in place of `dynamics.noise`."""
    min: Vector | None = None
    """This client's lowest Λ, in place of `control.min`."""
    max: Vector | None = None
    """This client's highest Λ, in place of `control.max`."""

    def inapplicable(self) -> dict[str, str]:
        return dict.fromkeys(("share", "gradient_noise") if self.loss is None else (), "it comes from the table")


class Fault(Section):
    """From `time` on, a client trains on flipped labels or on another loss.

    The reported risk and metrics remain those of the clean data.
    """

    client: Name
    """The name of the faulty client."""
    time: NonNegative
    """The fault acts on each step that starts at or after this time. Under `"continuous"`, a grid's steps land on
    it. Round r, counted from 1, starts at (r − 1) × `local_steps` × `step`. Under `training.epochs` a round lasts 10 ×
    `step`, and each client's steps share that time evenly."""
    labels: Literal["flipped"] | None = None
    """Reverses the classes of the client's rows, or mirrors a numeric target about the pooled mean."""
    loss: AnyLoss | None = None
    """In place of `labels`: the loss that the client trains on from then on."""

    @model_validator(mode="after")
    def _one_change(self) -> Self:
        if (self.labels is None) == (self.loss is None):
            raise ValueError('needs either labels = "flipped" or a loss')
        return self


class Start(Section):
    """The normal distribution of the weights at time 0.

    In the game each client draws its own start. In training the server draws one start for all, and adds it to a
    network's initial weights.
    """

    mean: Vector = 0.0
    """The mean of the starting weights."""
    std: Widths = 0.0
    """The standard deviation of the starting weights."""


class Dynamics(Section):
    """How the clients' weights move: by the paper's equation (35), or in FedAvg's rounds."""

    aggregation: Literal["continuous", "rounds"] = "continuous"
    """Under `"continuous"`, clients feel the mean field at every moment, as in equation (35). Under `"rounds"`, they
    train alone and are averaged at the end of each round, as in FedAvg."""
    coupling: NonNegative = 1.0
    """β, the weight of the federation's mean gradient in each client's move. Only for `"continuous"`."""
    consensus: NonNegative = 0.0
    """κ, the pull of each client towards the mean weights. Only for `"continuous"`."""
    noise: Noise = 0.0
    """σ, the noise that does not depend on the learning rate: a number, one for each weight, or a d × m matrix. In
    Python also a function `(t, points)` that returns (n, d) or (n, d, m). In training, each local step adds Gaussian
    noise of covariance ησσᵀ."""

    @model_validator(mode="after")
    def _rounds_have_no_pull(self) -> Self:
        for key in self.inapplicable().keys() & self.model_fields_set:
            raise ValueError(f'remove dynamics.{key}: under aggregation = "rounds" clients meet only by averaging')
        return self

    def inapplicable(self) -> dict[str, str]:
        keys = ("coupling", "consensus") if self.aggregation == "rounds" else ()
        return dict.fromkeys(keys, "clients meet only by averaging")


class Control(Section):
    """The learning rates that may be chosen. Λ is a multiplier: the actual rate is `training.step` × Λ.

    These bounds do not limit a schedule that you pass to `train`. But `min = max` fixes Λ there too, with a warning if
    that overrules your schedule. The rates of a solved result are never overruled.
    """

    min: Vector = 0.0
    """The lowest Λ."""
    max: Vector = 2.0
    """The highest Λ. Set it equal to `min` to fix the rate."""
    reference: Vector = 1.0
    """λ_ref, the Λ that costs no effort."""
    shape: Literal["diagonal", "scalar"] = "diagonal"
    """`"diagonal"` gives each weight its own rate. `"scalar"` gives all weights one rate, whose effort still counts
    once for each weight, and needs the schedule engine."""
    intervals: Count = 100
    """The number of pieces in a schedule under `"continuous"`. Under `"rounds"`, each round is one piece."""
    server: Flag = False
    """With `solver.objective = "server"`: also plan the server's step and momentum for each round."""
    shared: Flag = False
    """With `solver.objective = "server"`: plan one rate a round for all clients. Such a plan also runs on clients that
    it never saw."""

    @property
    def plans_real_run(self) -> bool:
        """Whether these keys ask for a plan of the run that `train` makes."""
        return self.server or self.shared


class Cost(Section):
    """What a client minimises. Its loss F is the pooled risk L*, unless `personal` mixes in its own."""

    running: NonNegative = 1.0
    """q, the weight of the loss during training."""
    terminal: NonNegative = 1.0
    """q_T, the weight of the loss at the end."""
    effort: NonNegative = 0.1
    """ρ, in the running cost ρ/2 · |Λ − λ_ref|². It has the loss's units, so a target in grams needs a million times
    the effort of one in kilograms."""
    spread: NonNegative = 0.0
    """ε, in the running cost ε/2 · |w − w̄|² of being far from the server."""
    personal: Fraction = 0.0
    """γ, the share of the client's own loss in F = (1 − γ) L* + γ L_k."""
    target: AnyLoss | None = None
    """A loss to serve as the pooled risk L*, in place of Σ α_k L_k. In training it changes the reported risk, and not
    the steps."""
    interaction: AnyInteraction | None = None
    """f(w, μ), a running cost that depends on the density μ of all clients. In Python also a function
    `(points, density)` or `(points, density, volume)` that returns (n,). It needs the grid engine, unless it is
    a spread."""
    terminal_interaction: AnyInteraction | None = None
    """g(w, μ), such a cost at the end."""


class Grid(Section):
    """The grid of the PDE solver. mfgfl chooses whatever is left out."""

    bounds: tuple[tuple[Number, Number], ...] | None = None
    """The walls, as `[[low, high], …]`: a pair for each weight, or one pair for all."""
    points: int | tuple[int, ...] | None = None
    """The number of nodes along each weight: at least 5, or 9 for the high-order scheme."""
    steps: Count | None = None
    """The number of time steps. Too few for stability are refused, with a number that works. Under `"rounds"` it is
    rounded up to a multiple of SGD's steps. The schedule engine uses this key under `"continuous"` only."""
    saved_times: Annotated[Count, Field(ge=2)] | None = None
    """How many times a result keeps. The default is 101, or fewer if the result would be large. Under `"rounds"` they
    lie on SGD's steps, and favour the ends of rounds."""
    scheme: Literal["high_order", "monotone"] | None = None
    """The numerical scheme. The high-order one is more accurate on smooth games, and the monotone one keeps the density
    positive by construction."""
    accuracy: Positive | None = None
    """The largest error wanted in `cost`, `final_mean` and `final_std`. mfgfl refines the grid until its estimate of
    the error is smaller, and reports that estimate."""

    @property
    def is_given(self) -> bool:
        """Whether to solve on one grid, rather than refine until the error is small."""
        return self.accuracy is None and bool(self.points or self.steps)

    def inapplicable(self) -> dict[str, str]:
        return dict.fromkeys(("points", "steps") if self.accuracy else (), "grid.accuracy chooses it")

    @model_validator(mode="after")
    def _room_for_the_stencil(self) -> Self:
        counts = self.points if isinstance(self.points, tuple) else [self.points or 9]
        if self.scheme == "high_order" and self.is_given and min(counts) < 9:
            raise ValueError('scheme = "high_order" needs at least 9 grid.points along each weight')
        return self

    @field_validator("bounds", mode="before")
    @classmethod
    def _pairs(cls, bounds: Any) -> Any:
        if bounds is not None and not (
            isinstance(bounds, list) and bounds and all(isinstance(b, list) and len(b) == 2 for b in bounds)
        ):
            raise ValueError(f"should hold a [low, high] pair for each weight, as in [[-3, 3]], not {bounds!r}")
        return bounds

    @field_validator("bounds")
    @classmethod
    def _increasing(cls, bounds: tuple[tuple[float, float], ...] | None) -> Any:
        for low, high in bounds or ():
            if not high - low > 1e-9 * max(abs(low), abs(high), 1e-50):
                raise ValueError(f"low should be clearly less than high, not [{low:g}, {high:g}]")
        return bounds

    @field_validator("points", mode="before")
    @classmethod
    def _enough_points(cls, points: Any) -> Any:
        counts = points if isinstance(points, list) else [points]
        if points is not None and not (counts and all(type(n) is int and 5 <= n <= 10**12 for n in counts)):
            raise ValueError(f"should be a whole number from 5 to 10¹², or one for each weight, not {points!r}")
        return points


class Solver(Section):
    """Which solution is sought, and how."""

    engine: Literal["grid", "schedule"] | None = None
    """`"grid"` solves the PDEs for a feedback policy Λ(t, w), for up to three weights, or for any number if
    the game separates by weight. `"schedule"` finds rates Λ(t) for any game. The default is `"grid"` for up to two
    weights."""
    objective: Literal["nash", "social", "server"] = "nash"
    """Under `"nash"` each client minimises its own cost. Under `"social"` a planner minimises the clients' mean cost.
    Under `"server"` a planner minimises the server's risk, which needs the schedule engine."""
    method: Literal["auto", "newton", "anderson", "picard", "fictitious_play"] = "auto"
    """The iteration that finds the mean field's fixed point. `"auto"` is Anderson's method while that contracts. On a
    grid it then turns to `"newton"`, which is pseudo-transient Newton-Krylov, and it returns a stable equilibrium."""
    damping: Annotated[Positive, Field(le=1)] = 0.5
    """The share of each update that `"picard"` takes."""
    tolerance: Positive = 1e-6
    """The iteration stops when its residual is below this."""
    max_iterations: Count = 200
    """After so many iterations the solve stops, and is reported as not converged."""

    def inapplicable(self) -> dict[str, str]:
        return {} if self.method == "picard" else {"damping": 'only method = "picard" is damped'}
