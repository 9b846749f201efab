"""How to train, apart from the table: what a result hands to `train` and to `export`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mfgfl.game.training_settings import Training
from mfgfl_solvers.runtime.arrays import Floats


class Recipe(NamedTuple):
    training: Training
    """The game's [training], with the algorithm to run."""
    rates: Floats
    """(round, type, weight or 1): Λ, which multiplies `training.step`."""
    type_of_client: dict[str, int] | None
    """None if all clients share the rates, new ones too."""
    constants: dict[str, Floats]
    """Numbers that replace the algorithm's own. Each is (round,), or (1,) for all rounds."""

    @property
    def settings(self) -> dict[str, Any]:
        """Every number that the algorithm's rules need. One that changes is a list by round."""
        chosen = {key: own.tolist() if own.min() < own.max() else own[0].item() for key, own in self.constants.items()}
        return {"server_step": self.training.server_step} | self.training.rule_settings | chosen


def stored_numbers(kind: str, contenders: Sequence[Mapping[str, Any]], shape: tuple[int, ...] = ()) -> dict[str, Any]:
    """The fields `KIND_names` and `KIND_values` (contender, name, *shape). A number that a contender lacks is NaN."""
    names = tuple(dict.fromkeys(name for numbers in contenders for name in numbers))
    values = np.full((len(contenders), len(names), *shape), np.nan)
    for row, numbers in zip(values, contenders, strict=True):
        for name, value in numbers.items():
            row[names.index(name), ...] = value
    return {f"{kind}_names": names, f"{kind}_values": values}


def numbers_by_name(names: Iterable[str], row: Floats) -> dict[str, Any]:
    """One contender's row of `stored_numbers`, as a dict again."""
    return {name: value for name, value in zip(names, row.tolist(), strict=True) if not np.isnan(value).any()}
