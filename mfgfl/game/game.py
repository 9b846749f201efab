"""The game: its tables, and the rules that hold between them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import tomli_w
from pydantic import Field, model_validator

from mfgfl.errors import InputError, suggest
from mfgfl.game.data_settings import Data
from mfgfl.game.losses import Formula, Loss
from mfgfl.game.overrides import apply_overrides
from mfgfl.game.section import Positive, Section, UserFunction
from mfgfl.game.settings import Client, Control, Cost, Dynamics, Fault, Grid, Solver, Start
from mfgfl.game.training_settings import Privacy, Training
from mfgfl.text import composed
from mfgfl.warnings import Code, CodedWarning


class Game(Section):
    """A federation as a mean-field game. The arguments are the keys of the game file.

    The clients come either from `[[client]]` tables with losses or from a `[data]` table. Give arguments by name. A
    dict will do for any table.

    >>> game = Game(client=[Client(name="a", loss={"kind": "quadratic"})], dynamics={"noise": 0.3})
    >>> game.updated({"cost.effort": 0.5}).cost.effort
    0.5
    """

    horizon: Positive | None = None
    """T, the length of the game, which is 1 by default. With `training.rounds` it is rounds × `local_steps` × `step`,
    and a different value is an error."""
    client: tuple[Client, ...] = ()
    """The types of client, each with its loss."""
    data: Data | None = None
    """A table of the clients' rows, and the model that they fit."""
    fault: tuple[Fault, ...] = ()
    """Changes to a client's data or loss during training."""
    training: Training = Field(default_factory=Training)
    """The federated algorithm."""
    privacy: Privacy | None = None
    """Clipping and noise, which make the run differentially private."""
    start: Start = Field(default_factory=Start)
    """The weights at time 0."""
    dynamics: Dynamics = Field(default_factory=Dynamics)
    """How the clients' weights move."""
    control: Control = Field(default_factory=Control)
    """The learning rates that may be chosen."""
    cost: Cost = Field(default_factory=Cost)
    """What the clients minimise."""
    grid: Grid = Field(default_factory=Grid)
    """The grid of the PDE solver."""
    solver: Solver = Field(default_factory=Solver)
    """Which solution is sought, and how."""

    def updated(self, settings: Mapping[str, Any]) -> "Game":
        """A copy with keys such as "cost.effort" or "client.NAME.max" changed, as by `--set`."""
        return Game(**apply_overrides(self.given(), settings))

    def with_objects_of(self, other: "Game") -> "Game":
        """A copy that has the other's table, model and callables, which a stored game lacks."""
        lent: dict[str, Any] = {}
        if self.data and other.data:
            keys = ["file", "table"] + ["model"] * (self.data.model_kind == other.data.model_kind)
            lent["data"] = self.data.model_copy(update={key: getattr(other.data, key) for key in keys})
        if isinstance(self.cost.target, Loss):
            lent["cost.target"] = other.cost.target
        for name, client, lender in zip(self.client_names, self.client, other.client, strict=False):
            if isinstance(client.loss, Loss):
                lent[f"client.{name}.loss"] = lender.loss
        for position, (fault, other_fault) in enumerate(zip(self.fault, other.fault, strict=False), 1):
            if isinstance(fault.loss, Loss):
                lent[f"fault.{position}.loss"] = other_fault.loss
        theirs = other.user_functions()
        return self.updated(lent | {key: theirs[key] for key in self.user_functions().keys() & theirs.keys()})

    def user_functions(self) -> dict[str, UserFunction]:
        """The settings that are Python callables or rules, by key."""
        sections: dict[str, Section] = {"training": self.training, "dynamics": self.dynamics, "cost": self.cost}
        sections |= {f"client.{name}": client for name, client in zip(self.client_names, self.client, strict=True)}
        settings = {f"{path}.{key}": value for path, section in sections.items() for key, value in section}
        return {key: value for key, value in settings.items() if isinstance(value, UserFunction)}

    def __eq__(self, other: object) -> bool:
        """A stored game, which lacks its callables, equals the one that it came from."""
        if not (isinstance(other, Game) and super().__eq__(other)):
            return False
        pairs = zip(self.user_functions().values(), other.user_functions().values(), strict=True)
        return all(None in (own.function, theirs.function) or own.function == theirs.function for own, theirs in pairs)

    def to_toml(self) -> str:
        """The game file, with the defaults written out."""
        return tomli_w.dumps(self.resolved())

    def resolved(self) -> dict[str, Any]:
        keys = super().resolved()
        keys.pop("horizon", None)
        if self.privacy and keys["training"].get("averaging") == "size":  # Written out, it would seem to have been set.
            del keys["training"]["averaging"]
        return keys if self.training.rounds else {"horizon": self.duration, **keys}

    @property
    def plans_real_run(self) -> bool:
        """Whether `solve` plans the run that `train` makes, with its cohorts, rather than the game."""
        is_no_game = bool(self.training.traits.why_no_game or self.privacy)
        return self.control.plans_real_run or (is_no_game and self.solver.objective == "server")

    @property
    def fleet_size(self) -> int | None:
        """`privacy.population`, if the table is a pilot."""
        return self.privacy.population if self.privacy else None

    @property
    def round_length(self) -> float:
        """τ, the time that one round lasts."""
        return self.training.steps_per_round * self.training.step

    @property
    def duration(self) -> float:
        """T, the time that the whole game lasts."""
        return self.training.rounds * self.round_length if self.training.rounds else self.horizon or 1.0

    @property
    def round_count(self) -> int:
        """`training.rounds`, or as many rounds as fill the horizon."""
        return self.training.rounds or max(1, round(self.duration / self.round_length))

    @property
    def sgd_steps(self) -> int:
        """The local steps of one client over all rounds."""
        return self.round_count * self.training.steps_per_round

    @property
    def client_names(self) -> tuple[str, ...]:
        """The names of the [[client]] tables. One without a name goes by its position."""
        return tuple(client.name or str(position) for position, client in enumerate(self.client, 1))

    @property
    def has_callable_interaction(self) -> bool:
        return any(isinstance(own, UserFunction) for own in (self.cost.interaction, self.cost.terminal_interaction))

    @property
    def may_have_basins(self) -> bool:
        """Whether a cost may have several wells. Quadratic and linear losses, a spread and an entropy have one."""
        is_quadratic = all(loss.curvature_by_weight() is not None for loss in self.formulas().values())
        return self.has_callable_interaction or not is_quadratic

    def formulas(self) -> dict[str, Formula]:
        """The losses and the target that are given by formula or by callables, by key."""
        losses = {f"client.{name}.loss": own.loss for name, own in zip(self.client_names, self.client, strict=True)}
        losses |= {f"fault[{position}].loss": fault.loss for position, fault in enumerate(self.fault, 1)}
        losses["cost.target"] = self.cost.target
        return {key: loss for key, loss in losses.items() if loss}

    def ignored_settings(self) -> list[CodedWarning]:
        """A warning for each key that was changed to no effect."""
        reasons = {}
        if self.privacy and self.training.given().get("averaging") == "size":
            reasons["training.averaging"] = "under [privacy], clients count equally"
        for name, section in self:
            if isinstance(section, Section):
                for key, reason in section.inapplicable().items():
                    if getattr(section, key) != type(section).model_fields[key].default:
                        reasons[f"{name}.{key}"] = reason
        return [Code.IGNORED_SETTING(f"{key} is ignored: {reason}.") for key, reason in reasons.items()]

    def lists_by_weight(self) -> Iterator[tuple[str, int]]:
        """The key and length of each list that has one entry a weight."""
        sections: list[tuple[str, Section]] = [
            *((f"client.{name}", client) for name, client in zip(self.client_names, self.client, strict=True)),
            *((f"fault[{position}]", fault) for position, fault in enumerate(self.fault, 1)),
            *((name, getattr(self, name)) for name in ("start", "dynamics", "control", "cost", "grid")),
        ]
        for path, section in sections:
            for key, value in section:
                if isinstance(value, Formula):
                    sections.append((f"{path}.{key}", value))  # This loop comes to it later.
                elif isinstance(value, tuple) and (key != "bounds" or len(value) > 1):
                    yield f"{path}.{key}", len(value)

    @model_validator(mode="after")
    def _clients_have_one_source(self) -> Self:
        if self.data is None and not self.client:
            raise ValueError("The game has no clients: add a [[client]] with a loss, or a [data] table")
        seen = set()
        for name, client in zip(self.client_names, self.client, strict=True):
            if composed(name) in seen:
                raise ValueError(f"client.{name}: two clients have this name")
            seen.add(composed(name))
            if self.data is None and client.loss is None:
                raise ValueError(f"client.{name}.loss is missing")
            if self.data is not None:
                if client.name is None:
                    raise ValueError(f"client[{name}].name is missing: it says which of the table's clients is meant")
                for key in sorted(client.given().keys() & {"loss", "share", "gradient_noise"}):
                    raise ValueError(f"client.{name}.{key}: with [data], a [[client]] can set only noise, min and max")
        if self.data is None and not sum(client.share for client in self.client) > 0:
            raise ValueError("client.share: at least one share must be positive")
        return self

    @model_validator(mode="after")
    def _horizon_fits_rounds(self) -> Self:
        if not self.training.rounds and self.dynamics.aggregation != "rounds":
            return self
        filled = self.round_count * self.round_length
        if not math.isclose(self.horizon or self.duration, filled, rel_tol=1e-9):
            remedy = "Remove horizon" if self.training.rounds else "Set training.rounds instead"
            raise ValueError(
                f"horizon is {self.horizon or self.duration:g}, but {self.round_count} rounds of "
                f"{self.training.steps_per_round} steps of {self.training.step:g} last {filled:g}. {remedy}"
            )
        return self

    @model_validator(mode="after")
    def _training_can_be_private(self) -> Self:
        training = self.training
        if self.privacy and training.algorithm in ("centralized", "qfedavg", "qfedsgd"):
            raise ValueError(
                f"training.algorithm: {training.algorithm} cannot honour [privacy], because its server sees more than "
                "the noisy sum of clipped updates. Use fedavg, fedavgm or fedadam"
            )
        if self.privacy and training.stragglers and training.sampling != "poisson":
            raise ValueError(
                'training.stragglers: under [privacy] they need sampling = "poisson". In a cohort of fixed size, a new '
                "client would also change who is late"
            )
        return self

    @model_validator(mode="after")
    def _faults_fit_clients(self) -> Self:
        seen = set()
        for position, fault in enumerate(self.fault, 1):
            if (composed(fault.client), fault.time) in seen:
                raise ValueError(f"fault[{position}]: '{fault.client}' already has a fault at this time")
            seen.add((composed(fault.client), fault.time))
            if self.data is None and fault.labels:
                raise ValueError(f"fault[{position}].labels: only a table has labels. Give the fault a loss")
            if self.data is None and composed(fault.client) not in map(composed, self.client_names):
                raise InputError(
                    f"fault[{position}].client: there is no client '{fault.client}'. "
                    + suggest(fault.client, self.client_names)
                )
        return self


def require_game(game: object) -> None:
    if not isinstance(game, Game):
        raise InputError(f"Expected a Game, not {type(game).__name__}. Read a file or an example with load_game.")
