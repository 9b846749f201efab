"""The [data] table."""

import datetime
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, field_validator, model_validator

from mfgfl.game.section import Count, Flag, Name, NonNegative, Positive, Section, Seed
from mfgfl.game.user_model import UserModel

BUILT_IN_MODELS = ("linear", "logistic", "softmax", "mlp")
_STORED_USER_MODELS = ("torch",)


def _cell(value: Any) -> Any:
    if not isinstance(value, str | int | float | datetime.date):
        raise ValueError(f"should be text, a number, a date, true or false, not {value!r}")
    return value


def _model(model: Any) -> Any:
    if not isinstance(model, UserModel) and not (
        isinstance(model, str) and model in BUILT_IN_MODELS + _STORED_USER_MODELS
    ):
        raise ValueError(
            f"should be 'linear', 'logistic', 'softmax' or 'mlp', or in Python a TorchModel, not {model!r}"
        )
    return model


CellValue = Annotated[Any, PlainValidator(_cell), PlainSerializer(lambda value: value)]
_Many = Annotated[Count, Field(le=10**6)]
_Spread = Annotated[NonNegative, Field(le=1e6)]


class Synthetic(Section):
    """FedProx's Synthetic(α, β)."""

    kind: Literal["synthetic"] = "synthetic"
    alpha: _Spread = 1.0
    beta: _Spread = 1.0
    iid: Flag = False
    clients: _Many = 30
    features: _Many = 60
    classes: Annotated[Count, Field(ge=2, le=10_000)] = 10
    seed: Seed = 0

    @model_validator(mode="after")
    def _iid_has_no_spread(self) -> Self:
        if self.iid and any(self.given().get(key) for key in ("alpha", "beta")):
            raise ValueError("with iid = true all clients are alike, so leave out alpha and beta")
        return self

    def inapplicable(self) -> dict[str, str]:
        return dict.fromkeys(("alpha", "beta"), "all clients are alike") if self.iid else {}


class Clinics(Section):
    """A few unlike clients of unequal sizes. `rows` is their mean size."""

    kind: Literal["clinics"] = "clinics"
    clients: _Many = 4
    rows: Count = 200
    features: _Many = 1
    heterogeneity: _Spread = 1.0
    seed: Seed = 0


class Iid(Section):
    """Shuffled rows, dealt evenly."""

    kind: Literal["iid"] = "iid"
    clients: Count
    seed: Seed = 0


class Dirichlet(Section):
    """Each class is divided among the clients in proportions drawn from Dirichlet(alpha)."""

    kind: Literal["dirichlet"] = "dirichlet"
    clients: Count
    alpha: Annotated[Positive, Field(ge=1e-6, le=1e12)] = 0.5
    seed: Seed = 0


class Shards(Section):
    """Rows sorted by target and cut into equal shards, which are dealt at random."""

    kind: Literal["shards"] = "shards"
    clients: Count
    shards_per_client: Count = 2
    seed: Seed = 0


class Holdout(Section):
    """The test rows: those with one of `values` in `column`, or a random `fraction` of each client's."""

    column: Name | None = None
    values: tuple[CellValue, ...] = ()
    fraction: Annotated[Positive, Field(lt=1)] | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _by_column_or_fraction(self) -> Self:
        by_column = self.fraction is None
        if (self.column is not None) != by_column or bool(self.values) != by_column:
            raise ValueError("give a column and its values, or else a fraction")
        return self

    def inapplicable(self) -> dict[str, str]:
        return {"seed": "a split by column is not random"} if self.column else {}


class Data(Section):
    """A table of clients' rows, and the model that they fit.

    The rows come from a `file`, a `generator` or, in Python, a `table`: a DataFrame, or a dict of arrays in which
    a two-dimensional "x" gives the columns x1, x2, … A model of your own gets "x" in its own shape.

    >>> data = Data(table={"site": ["a", "b"], "x": [[0, 1], [2, 4]], "y": [1, 3]}, client="site", target="y")
    """

    file: Path | None = None
    table: Any = None
    columns: tuple[Name, ...] = ()
    generator: Annotated[Synthetic | Clinics, Field(discriminator="kind")] | None = None
    client: Name | None = None
    partition: Annotated[Iid | Dirichlet | Shards, Field(discriminator="kind")] | None = None
    target: Name | None = None
    features: tuple[Name, ...] | None = None
    categorical: tuple[Name, ...] = ()
    test: Holdout | None = None
    model: Annotated[str | UserModel, PlainValidator(_model), PlainSerializer(lambda model: model)] = "linear"
    hidden: tuple[Count, ...] = (32,)
    task: Literal["classification", "regression"] | None = None
    positive: CellValue | None = None
    shares: Literal["size", "uniform"] | dict[str, NonNegative] = "size"
    intercept: Flag = True
    standardize: Flag = True
    l2: NonNegative = 0.0
    types: Count | None = None
    missing: Literal["error", "drop"] = "error"
    decimal: Literal[".", ","] | None = None
    encoding: Name | None = None
    sheet: Name | None = None

    @classmethod
    def in_memory_keys(cls) -> tuple[str, ...]:
        return ("table",)

    @field_validator("file", mode="before")
    @classmethod
    def _a_path(cls, file: Any) -> Any:
        if not isinstance(file, str | None) and not hasattr(file, "__fspath__"):
            raise ValueError("should be a path. A DataFrame or arrays go in `table`")
        return file

    @field_validator("table")
    @classmethod
    def _columns_in_memory(cls, table: Any) -> Any:
        if not isinstance(table, Mapping | None) and not hasattr(table, "iloc"):
            raise ValueError('should be a DataFrame, or a dict of arrays such as {"x": x, "y": y}. A path goes in file')
        return table

    @field_validator("client", "target", "sheet", "columns", "features", "categorical", mode="before")
    @classmethod
    def _names_as_text(cls, names: Any) -> Any:
        """A sheet or a column may be called 2018, and a DataFrame's `columns` is no list."""
        if hasattr(names, "tolist"):
            names = names.tolist()
        if isinstance(names, list):
            return [str(name) if type(name) is int else name for name in names]
        return str(names) if type(names) is int else names

    @field_validator("shares", mode="before")
    @classmethod
    def _rule_or_table(cls, shares: Any) -> Any:
        if not isinstance(shares, Mapping):
            if not isinstance(shares, str) or shares not in ("size", "uniform"):
                raise ValueError(f'should be "size", "uniform" or a table of names and numbers, not {shares!r}')
            return shares
        for name, share in shares.items():
            if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1e50:
                raise ValueError(f"the share of '{name}' should be a number that is not negative, not {share!r}")
        return {str(name): float(share) for name, share in shares.items()}

    @model_validator(mode="after")
    def _one_source_and_one_split(self) -> Self:
        # No source at all is valid: that is how a game whose table was in memory is stored.
        sources = [key for key in ("file", "table", "generator") if getattr(self, key) is not None]
        if len(sources) > 1:
            raise ValueError(f"give {sources[0]} or {sources[1]}, not both")
        if self.client and self.partition:
            raise ValueError("give client or partition, not both")
        if self.features == () and not self.has_intercept:
            raise ValueError("with no features and no intercept, the model has no weights")
        return self

    @model_validator(mode="after")
    def _user_models_get_raw_features(self) -> Self:
        if "standardize" not in self.model_fields_set:
            # Not an assignment, which would count the key as given and carry it over to another model.
            vars(self)["standardize"] = not self.has_user_model
        return self

    @property
    def model_kind(self) -> str:
        """What a game file says for the model."""
        return self.model if isinstance(self.model, str) else self.model.kind

    @property
    def has_user_model(self) -> bool:
        """Also in a stored game, which has only the model's kind."""
        return self.model not in BUILT_IN_MODELS

    @property
    def has_intercept(self) -> bool:
        return self.intercept and not self.has_user_model

    @property
    def known_task(self) -> str | None:
        """None where only the target can tell."""
        if self.has_user_model or self.model == "mlp":
            return self.task or (self.model.task if isinstance(self.model, UserModel) else None)
        return "regression" if self.model == "linear" else "classification"

    def inapplicable(self) -> dict[str, str]:
        reasons = {}
        if self.model != "mlp":
            reasons["hidden"] = 'only model = "mlp" has hidden layers'
        if self.has_user_model:
            reasons["intercept"] = "a model of your own has its own intercepts"
        elif self.model != "mlp":
            reasons["task"] = 'only model = "mlp" can do either'
        if self.model != "logistic":
            reasons["positive"] = 'only model = "logistic" has a positive class'
        if self.file is None:
            reasons |= dict.fromkeys(("columns", "encoding", "sheet"), "the rows do not come from a file")
        return reasons

    def resolved(self) -> dict[str, Any]:
        # An empty list is not the default here, so it must be written out.
        lists = [key for key in ("features", "hidden") if key not in self.inapplicable()]
        return super().resolved() | {"model": self.model_kind} | {key: [] for key in lists if getattr(self, key) == ()}

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Data) and super().__eq__(other)):
            return False
        return self.model is other.model or (isinstance(self.model, str) and isinstance(other.model, str))
