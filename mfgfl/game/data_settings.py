"""The [data] table."""

from pathlib import Path
from typing import Literal

from mfgfl.game.section import Count, Flag, Name, NonNegative, Section


class Data(Section):
    """A table of clients' rows, and the model that they fit."""

    file: Path | None = None
    client: Name | None = None
    target: Name | None = None
    features: tuple[Name, ...] | None = None
    model: Literal["linear", "logistic", "softmax", "mlp"] = "linear"
    hidden: tuple[Count, ...] = (32,)
    shares: Literal["size", "uniform"] | dict[str, NonNegative] = "size"
    intercept: Flag = True
    standardize: Flag = True
    l2: NonNegative = 0.0
    types: Count | None = None

    def inapplicable(self) -> dict[str, str]:
        return {} if self.model == "mlp" else {"hidden": 'only model = "mlp" has hidden layers'}
