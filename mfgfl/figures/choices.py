"""What a user may choose about any figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeVar

from mfgfl.errors import InputError, suggest

Size = tuple[float, float]
"""Width and height in inches."""

Part = TypeVar("Part")

_LEAST_INCHES = 1
_MOST_INCHES = 50


@dataclass(frozen=True)
class FigureChoices:
    kind: str
    size: Size | None
    weights: tuple[str, ...] | None

    @staticmethod
    def checked(kind: str, size: Sequence[float] | None, weights: str | Sequence[str] | None) -> "FigureChoices":
        inches = None
        if size is not None:
            sides = list(size) if hasattr(size, "__len__") else []
            if len(sides) != 2 or not all(_is_side(side) for side in sides):
                raise InputError(
                    f"The size should be a width and a height, each from {_LEAST_INCHES} to {_MOST_INCHES} inches, "
                    f"not {size!r}."
                )
            inches = float(sides[0]), float(sides[1])
        if weights is None:
            return FigureChoices(kind, inches, None)
        names = list(weights) if hasattr(weights, "__len__") and not isinstance(weights, str) else [weights]
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f'weights should be names from the result\'s parameters, as in ["w1"], not {weights!r}.')
        return FigureChoices(kind, inches, tuple(dict.fromkeys(map(str, names))))

    def parts_among(self, parts: dict[str, Part], result: str) -> dict[str, Part]:
        """The part that `kind` names, or all of them for the overview."""
        if self.kind not in ("overview", *parts):
            raise InputError(f"This {result} has no figure '{self.kind}'. {suggest(self.kind, ('overview', *parts))}")
        return parts if self.kind == "overview" else {self.kind: parts[self.kind]}

    def weights_among(self, parameters: Sequence[str]) -> list[int] | None:
        """The positions of the chosen weights, in the order chosen."""
        if self.weights is None:
            return None
        for name in self.weights:
            if name not in parameters:
                raise InputError(f"This result has no weight '{name}'. {suggest(name, parameters)}")
        return [parameters.index(name) for name in self.weights]

    def require_no_weights(self) -> None:
        if self.weights is not None:
            raise InputError(f"The figure '{self.kind}' of this result shows no weights, so none can be chosen.")


def _is_side(inches: object) -> bool:
    return isinstance(inches, Real) and _LEAST_INCHES <= float(inches) <= _MOST_INCHES
