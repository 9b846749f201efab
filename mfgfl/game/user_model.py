"""A model that a user brings in Python, in place of a built-in one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from mfgfl_solvers.runtime.arrays import Floats

if TYPE_CHECKING:
    from mfgfl_solvers.models.predictor import Predictor


class Examples(NamedTuple):
    """A table's rows, for a user's model to check itself against."""

    splits: tuple[tuple[Floats, Floats], ...]
    """The inputs (row, …) and the targets (row,): of training, and of any held-out rows."""
    input_type: str
    target_shape: tuple[int, ...]
    target_values: Floats | None
    classes: tuple[str, ...]
    """These last four fields are as in `Federation`."""
    task: str | None
    """Either "classification" or "regression", or None if neither the game nor the model says."""


class FittedModel(NamedTuple):
    """A user's model that has been checked against a table."""

    parameters: tuple[str, ...]
    start: Floats
    predictor: Callable[[str], "Predictor"]
    """Builds the predictor for a value of `training.precision`."""
    warnings: tuple[str, ...] = ()


class UserModel(ABC):
    """A model that gets each row's numbers as they are: in their own shape, unscaled, and with no intercept."""

    kind: ClassVar[str]
    """What a stored game says in its place."""
    task: str | None = None
    """Either "classification" or "regression", if the model can tell."""

    @abstractmethod
    def fit_to(self, examples: Examples, l2: float) -> FittedModel:
        """Raises InputError if the rows do not suit it."""
