"""A model that a user brings in Python, in place of a built-in one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from mfgfl_solvers.runtime.arrays import Floats

if TYPE_CHECKING:
    from mfgfl_solvers.models.predictor import Predictor


class FittedModel(NamedTuple):
    """A user's model that has been checked against a table."""

    parameters: tuple[str, ...]
    start: Floats
    predictor: Callable[[str], "Predictor"]
    """From `training.precision`."""


class UserModel(ABC):
    """It gets each row's features as they are: in their own shape, not standardised, and with no intercept."""

    kind: ClassVar[str]
    """What a stored game says in its place."""
    task: str | None = None
    """Either "classification", whose targets are class indices, or "regression", if the model can tell."""

    @abstractmethod
    def fit_to(self, inputs: Floats, targets: Floats, classes: int, l2: float) -> FittedModel:
        """`inputs` are (row, …), and `classes` is 0 for a regression. Raises InputError if they do not suit it."""
