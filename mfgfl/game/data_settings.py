"""The [data] table."""

import datetime
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from mfgfl.game.section import AS_IS, Count, Flag, Name, NonNegative, Positive, Section, Seed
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


CellValue = Annotated[Any, PlainValidator(_cell), AS_IS]
_Many = Annotated[Count, Field(le=10**6)]
_Spread = Annotated[NonNegative, Field(le=1e6)]


class Synthetic(Section):
    """FedProx's Synthetic(α, β), with the columns `client`, `x1`, `x2`, … and `y`.

    Client k has ⌊LogNormal(4, 2)⌋ + 50 rows, with x ~ N(v_k, diag j^−1.2) and y = argmax(x W_k + b_k). The entries of
    W_k and b_k are N(u_k, 1) with u_k ~ N(0, α²), and those of v_k are N(B_k, 1) with B_k ~ N(0, β²). Clients differ
    even at α = β = 0. Set `data.standardize = false` to train on the features as drawn.
    """

    kind: Literal["synthetic"] = "synthetic"
    alpha: _Spread = 1.0
    """α, the spread of the clients' models. It shifts all logits alike, so it changes no label."""
    beta: _Spread = 1.0
    """β, the spread of the clients' features."""
    iid: Flag = False
    """In place of `alpha` and `beta`: all clients share one model, and v_k = 0."""
    clients: _Many = 30
    """The number of clients."""
    features: _Many = 60
    """The number of features."""
    classes: Annotated[Count, Field(ge=2, le=10_000)] = 10
    """The number of classes."""
    seed: Seed = 0
    """The seed of the rows."""

    @model_validator(mode="after")
    def _iid_has_no_spread(self) -> Self:
        if self.iid and any(self.given().get(key) for key in ("alpha", "beta")):
            raise ValueError("with iid = true all clients are alike, so leave out alpha and beta")
        return self

    def inapplicable(self) -> dict[str, str]:
        return dict.fromkeys(("alpha", "beta"), "all clients are alike") if self.iid else {}


class Clinics(Section):
    """A few unlike clients of unequal sizes, with the columns `clinic`, `x1`, `x2`, … and `y`.

    The clinics sit at evenly spaced positions p from −1 to 1. With d features, x ~ N(h p/2, 1) and the signal is h p +
    Σ (1 + h t_j/2) x_j / √d, where each t_j is a shuffle of the positions. In a regression, y is the signal plus N(0,
    1) noise. Otherwise y is 1 with probability sigmoid(signal).
    """

    kind: Literal["clinics"] = "clinics"
    clients: _Many = 4
    """The number of clinics."""
    rows: Count = 200
    """The mean size. The clinic at p has `rows` × (1 − p/2) rows."""
    features: _Many = 1
    """d, the number of features."""
    heterogeneity: _Spread = 1.0
    """h, how much the clinics differ. At 0 they are alike."""
    seed: Seed = 0
    """The seed of the rows."""


class Iid(Section):
    """The rows are shuffled and divided evenly."""

    kind: Literal["iid"] = "iid"
    clients: Count
    """The number of clients."""
    seed: Seed = 0
    """The seed of the split, which also depends on the rows' features and targets, but not on their order."""


class Dirichlet(Section):
    """Each class is divided among the clients in proportions drawn from Dirichlet(α).

    For a numeric target, its deciles serve as the classes. A client that would be empty takes one random row.
    """

    kind: Literal["dirichlet"] = "dirichlet"
    clients: Count
    """The number of clients."""
    alpha: Annotated[Positive, Field(ge=1e-6, le=1e12)] = 0.5
    """A small α makes unlike clients of unequal sizes, and a large α makes them alike."""
    seed: Seed = 0
    """The seed of the split, which also depends on the rows' features and targets, but not on their order."""


class Shards(Section):
    """The rows are sorted by target and cut into equal shards, which go to the clients at random."""

    kind: Literal["shards"] = "shards"
    clients: Count
    """The number of clients."""
    shards_per_client: Count = 2
    """How many shards each client gets."""
    seed: Seed = 0
    """The seed of the split, which also depends on the rows' features and targets, but not on their order."""


class Holdout(Section):
    """Rows that no client trains on: those with one of `values` in `column`, or a random `fraction`.

    By row, a client that is left with no training rows stays a client, has a share of 0, and is named in a warning.
    """

    column: Name | None = None
    """The column that marks the rows."""
    values: tuple[CellValue, ...] = ()
    """The rows' values in that column, each of which must occur. Write a workbook's dates as `2024-03-15`."""
    fraction: Annotated[Positive, Field(lt=1)] | None = None
    """The share of all rows to hold out, and of each client's to within one row. A client's last training row is held
    out only when no other row can be. With `by = "client"`, it is the share of the clients."""
    by: Literal["row", "client"] = "row"
    """`"client"` holds out whole clients, which then take no part in the run. A `column` must mark all of a client's
    rows or none."""
    seed: Seed = 0
    """The seed of the random split, which picks rows by their position and clients by their names."""

    @model_validator(mode="after")
    def _by_column_or_fraction(self) -> Self:
        by_column = self.fraction is None
        if (self.column is not None) != by_column or bool(self.values) != by_column:
            raise ValueError("give a column and its values, or else a fraction")
        return self

    def inapplicable(self) -> dict[str, str]:
        return {"seed": "a split by column is not random"} if self.column else {}


class Data(Section):
    """A table of the clients' rows, and the model that they fit.

    The rows come from a `file`, a `generator` or, in Python, a `table`. A result stores the table's SHA-256, but
    neither its rows nor your own model. If those were in memory, pass the game again to use a loaded result, as in
    `compare(result, game=game)`.

    >>> data = Data(table={"site": ["a", "b"], "x": [[0, 1], [2, 4]], "y": [1, 3]}, client="site", target="y")
    """

    file: Path | None = None
    """A table, or a folder with one table for each client. The path is relative to the game file."""
    table: Any = None
    """In Python, in place of `file`: a DataFrame or a dict of arrays. A two-dimensional `"x"` gives the columns `x1`,
    `x2`, …, and a DataFrame's named index is a column. Messages count rows from 0."""
    columns: tuple[Name, ...] = ()
    """The column names of a file that has no header."""
    generator: Annotated[Synthetic | Clinics, Field(discriminator="kind")] | None = None
    """In place of `file`: rows that mfgfl generates."""
    client: Name | None = None
    """The column that names each row's client."""
    partition: Annotated[Iid | Dirichlet | Shards, Field(discriminator="kind")] | None = None
    """In place of `client`: an artificial split into `client1`, `client2`, …, none of them empty. Version 0.1.0 split
    the rows differently, so solve again any result that it made on a partition."""
    target: Name | None = None
    """The column to predict. It is never scaled. For a `TorchModel` it may be an array with several numbers a row."""
    features: tuple[Name, ...] | None = None
    """The columns to predict from. `[]` fits an intercept alone. The default is all but the client, the target,
    `test.column`, `validation.column` and a saved index (an unnamed first column, `rownames`, `Unnamed: 0` or `index`).
    Under that default, a column that counts the rows gets a warning, and one named like `id` or `patient_id` is
    refused."""
    categorical: tuple[Name, ...] = ()
    """Columns whose values are categories, whatever they look like. Numbers are categories only if their column is
    listed here, even if a DataFrame's dtype says otherwise."""
    test: Holdout | None = None
    """Rows that are held out from training, to judge the final model."""
    validation: Holdout | None = None
    """Rows that are held out from training, to choose between models. They come from the rows that `test` leaves, and a
    `fraction` is a share of those."""
    model: Annotated[str | UserModel, PlainValidator(_model), AS_IS] = "linear"
    """`"linear"`, `"logistic"`, `"softmax"` or `"mlp"`, or in Python a `TorchModel`."""
    hidden: tuple[Count, ...] = (32,)
    """The sizes of an `mlp`'s hidden layers, whose units are tanh."""
    task: Literal["classification", "regression"] | None = None
    """What an `mlp` or your own model does. By default an `mlp` classifies text, two values or LEAF's whole labels, and
    regresses numbers if any has a fraction. Other whole numbers are classes if up to 100 count from 0 or 1 with few
    gaps and most repeat. A warning then says which was chosen. Your own loss gets the same numbers either way."""
    positive: CellValue | None = None
    """The positive class of `logistic`. The default is the later of the two labels, such as `1`, `yes` or `true`. For
    other words, a warning names it."""
    shares: Literal["size", "uniform"] | dict[str, NonNegative] = "size"
    """Each client's weight in the pooled risk: its training rows, the same for all, or a table such as `{ a = 2, b = 1
    }` that names every client, though held-out clients need none. It does not change the steps of training."""
    intercept: Flag = True
    """Whether the model has an intercept, which is its first weight."""
    standardize: Flag = True
    """Give each feature, one-hot ones included, mean 0 and standard deviation 1 (with divisor n) over the pooled
    training rows. With no intercept, centring would change the model, so features are only divided by their root mean
    square. A constant feature gets a warning. For a `TorchModel` the default is `false`."""
    l2: NonNegative = 0.0
    """Adds l2/2 · |w|² to each client's loss, over all weights but the intercepts."""
    types: Count | None = None
    """Cluster the clients into so many types for the game. By default each client is a type. Training ignores this key.
    """
    missing: Literal["error", "drop"] = "error"
    """`"drop"` leaves out the rows that have a missing value, with a warning. An empty cell, `NA`, `N/A`, `NaN`,
    `null`, `?` and errors such as `#DIV/0!` are missing. Among numbers, so are `None`, `missing`, `-` and `.`. In the
    client and test columns, and in `categorical` text, only an empty cell is missing. Nothing is imputed."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which is detected by default. `1,234` and `1.234` fit either mark, so in a column of such
    values the other columns decide, with a warning if the mark separates thousands. If none shows a mark, `1.234` has a
    decimal point, except in a file with semicolons. What is still in doubt is refused until you set this key. Each
    file of a folder has its own mark."""
    encoding: Name | None = None
    """A Python codec, such as `"cp1251"`. UTF-8, UTF-16 and Windows-1252 are detected. The letters of any other code
    page come out wrong unless you set this key."""
    sheet: Name | None = None
    """The name of a workbook's sheet. The default is the sheet that has the game's columns."""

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
    def hold_outs(self) -> dict[str, Holdout]:
        """The `test` and `validation` that are set, in the order in which they take their rows."""
        return {key: getattr(self, key) for key in ("test", "validation") if getattr(self, key)}

    @property
    def model_kind(self) -> str:
        """What a game file says for the model."""
        return self.model if isinstance(self.model, str) else self.model.kind

    @property
    def has_user_model(self) -> bool:
        """Whether the model is from Python. It is true of a stored game too, which has only the model's kind."""
        return self.model not in BUILT_IN_MODELS

    @property
    def has_intercept(self) -> bool:
        return self.intercept and not self.has_user_model

    @property
    def known_task(self) -> str | None:
        """ "classification" or "regression" if the settings decide it, and None if only the target can tell."""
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
