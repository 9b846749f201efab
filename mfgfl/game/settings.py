"""The tables of a game, but for [data] and [training]. docs/game-file.md explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mfgfl.game.noise import Noise
from mfgfl.game.interactions import AnyInteraction
from mfgfl.game.losses import AnyLoss
from mfgfl.game.section import Count, Flag, Fraction, Name, NonNegative, Number, Positive, Section, Vector, Widths


class Client(Section):
    """A type of client: a continuum of clients that share a loss and differ only in their noise.

    With a table, it has no loss, and overrides the `noise`, `min` and `max` of the client that it names.
    """

    name: Name | None = None
    share: NonNegative = 1.0
    loss: AnyLoss | None = None
    gradient_noise: Widths = 0.0
    noise: Noise | None = None
    min: Vector | None = None
    max: Vector | None = None

    def inapplicable(self) -> dict[str, str]:
        return dict.fromkeys(("share", "gradient_noise") if self.loss is None else (), "it comes from the table")


class Fault(Section):
    """From `time` on, a client trains on flipped labels or on another loss."""

    client: Name
    time: NonNegative
    labels: Literal["flipped"] | None = None
    loss: AnyLoss | None = None

    @model_validator(mode="after")
    def _one_change(self) -> Self:
        if (self.labels is None) == (self.loss is None):
            raise ValueError('needs either labels = "flipped" or a loss')
        return self


class Start(Section):
    """The normal distribution of the weights at time 0."""

    mean: Vector = 0.0
    std: Widths = 0.0


class Dynamics(Section):
    """How clients move: by equation (35), or in FedAvg's rounds."""

    aggregation: Literal["continuous", "rounds"] = "continuous"
    coupling: NonNegative = 1.0
    consensus: NonNegative = 0.0
    noise: Noise = 0.0

    @model_validator(mode="after")
    def _rounds_have_no_pull(self) -> Self:
        for key in self.inapplicable().keys() & self.model_fields_set:
            raise ValueError(f'remove dynamics.{key}: under aggregation = "rounds" clients meet only by averaging')
        return self

    def inapplicable(self) -> dict[str, str]:
        keys = ("coupling", "consensus") if self.aggregation == "rounds" else ()
        return dict.fromkeys(keys, "clients meet only by averaging")


class Control(Section):
    """The learning rates that a client may choose."""

    min: Vector = 0.0
    max: Vector = 2.0
    reference: Vector = 1.0
    shape: Literal["diagonal", "scalar"] = "diagonal"
    intervals: Count = 100
    server: Flag = False
    shared: Flag = False

    @property
    def plans_real_run(self) -> bool:
        """Whether `solve` plans the run that `train` makes, with its cohorts, rather than the game."""
        return self.server or self.shared


class Cost(Section):
    """What a client minimises."""

    running: NonNegative = 1.0
    terminal: NonNegative = 1.0
    effort: NonNegative = 0.1
    spread: NonNegative = 0.0
    personal: Fraction = 0.0
    target: AnyLoss | None = None
    interaction: AnyInteraction | None = None
    terminal_interaction: AnyInteraction | None = None


class Grid(Section):
    """The discretisation. Whatever is left out is chosen automatically."""

    bounds: tuple[tuple[Number, Number], ...] | None = None
    points: int | tuple[int, ...] | None = None
    steps: Count | None = None
    saved_times: Annotated[Count, Field(ge=2)] | None = None
    scheme: Literal["high_order", "monotone"] | None = None
    accuracy: Positive | None = None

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
    """How the equilibrium is sought."""

    engine: Literal["grid", "schedule"] | None = None
    objective: Literal["nash", "social", "server"] = "nash"
    method: Literal["anderson", "picard", "fictitious_play"] = "anderson"
    damping: Annotated[Positive, Field(le=1)] = 0.5
    tolerance: Positive = 1e-6
    max_iterations: Count = 200

    def inapplicable(self) -> dict[str, str]:
        return {} if self.method == "picard" else {"damping": 'only method = "picard" is damped'}
