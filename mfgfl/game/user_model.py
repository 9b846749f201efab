"""A model that a user brings in Python, in place of a built-in one."""

from abc import ABC
from typing import ClassVar


class UserModel(ABC):
    """It gets each row's features as they are: in their own shape, not standardised, and with no intercept."""

    kind: ClassVar[str]
    """What a stored game says in its place."""
    task: str | None = None
    """Either "classification", whose targets are class indices, or "regression", if the model can tell."""
