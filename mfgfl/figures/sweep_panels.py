"""Arranging a sweep's quantity into panels: one dimension along the x axis, one as lines, and the rest as panels."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfgfl.figures.branches import branch_numbers, is_unstable
from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.style import drawable, label
from mfgfl.game.overrides import PRIVACY_LEVELS, is_seed
from mfgfl.results.sweep import Sweep
from mfgfl_solvers.runtime.arrays import Flags, Floats, Integers

WEIGHT_DIMENSIONS = ("parameter", "coefficient")


@dataclass(frozen=True)
class Dimension:
    name: str
    values: NDArray[Any]

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype != object and bool(np.isfinite(drawable(self.values)).all())

    @property
    def is_seed(self) -> bool:
        return is_seed(self.name)

    @property
    def rank_as_x(self) -> tuple[bool, ...]:
        """The least goes on the x axis: no seed, numbers before names, and a level of privacy before others."""
        return self.is_seed, not self.is_numeric, self.name not in PRIVACY_LEVELS

    @property
    def order(self) -> NDArray[Any]:
        """Numbers are drawn in ascending order, and names as they were given."""
        return np.argsort(self.values) if self.is_numeric else np.arange(self.values.size)

    @property
    def places(self) -> NDArray[Any]:
        return self.values[self.order] if self.is_numeric else self.order

    def text(self, index: int) -> str:
        value = self.values[index]
        return wrapped(f"{value:.4g}" if isinstance(value, float) else str(value))


@dataclass(frozen=True)
class Panel:
    quantity: str
    title: str
    x: Dimension
    lines: Dimension | None
    values: Floats
    """(x, line, seed), as are the arrays below."""
    failed: Flags
    unstable: Flags
    branch: Integers
    """Runs along a line have the same number for as long as they stay on one branch of equilibria."""
    without_privacy: Floats
    """The quantity of the same game without privacy, or NaN."""
    epsilons: Floats | None
    """Each run's ε, which is drawn in place of x where x is the noise multiplier."""

    @property
    def seeds(self) -> int:
        return self.values.shape[2] * (self.x.values.size if self.x.is_seed else 1)


def panels_of(sweep: Sweep, name: str, choices: FigureChoices) -> Iterator[Panel]:
    """One panel for each combination of the dimensions that are neither x, the lines nor a seed."""
    values = sweep[name]
    coordinates = sweep.coordinates
    dimensions = [Dimension(dimension, coordinates[dimension]) for dimension in sweep.quantities[name]]
    named = []
    if dimensions[-1].name in WEIGHT_DIMENSIONS and (chosen := choices.weights_among(list(dimensions[-1].values))):
        values = values[..., chosen]
        dimensions[-1] = Dimension(dimensions[-1].name, dimensions[-1].values[chosen])
        named = [dimensions[-1].text(0)] * (len(chosen) == 1)
    keys = range(len(sweep.over))
    varied = [axis for axis, dimension in enumerate(dimensions) if dimension.values.size > 1]
    if dimensions[-1].name == "round":
        x = len(dimensions) - 1
    else:
        x = min(keys, key=lambda axis: (axis not in varied, *dimensions[axis].rank_as_x))
    seeds = [axis for axis in varied if axis != x and dimensions[axis].is_seed]
    others = [axis for axis in varied if axis != x and axis not in seeds]
    lines = others[:1]
    facets = others[1:]

    def arranged(array: NDArray[Any]) -> NDArray[Any]:
        """The array with the axes (…facets, x, line, seed)."""
        order = [*facets, x, *lines]
        leading = [array.shape[axis] for axis in (*facets, x)]
        return np.moveaxis(array, order, range(len(order))).reshape(*leading, array.shape[lines[0]] if lines else 1, -1)

    def by_value(by_run: NDArray[Any]) -> NDArray[Any]:
        """An array of one value a run, repeated along the quantity's own axes and arranged like it."""
        return arranged(np.broadcast_to(by_run.reshape(by_run.shape + (1,) * (values.ndim - len(keys))), values.shape))

    reference = f"without_privacy_{name}"
    plain = drawable(sweep[reference]) if reference in sweep.quantities else np.full(sweep.shape, np.nan)
    without_privacy = by_value(plain)
    failed = by_value(sweep.failed)
    unstable = by_value(is_unstable(sweep))
    along = dimensions[x]
    branch = by_value(branch_numbers(sweep, x, along.values) if along.is_numeric else np.zeros(sweep.shape, np.int64))
    epsilons = None
    has_epsilons = "privacy_epsilon" in sweep.quantities and name != "privacy_epsilon"
    if has_epsilons and along.name == "privacy.noise_multiplier":
        epsilons = by_value(drawable(sweep["privacy_epsilon"]))
    values = arranged(drawable(values))
    for place in np.ndindex(values.shape[:-3]):
        shown = (dimensions[axis] for axis in facets)
        where = [f"{wrapped(facet.name)} = {facet.text(index)}" for facet, index in zip(shown, place, strict=True)]
        yield Panel(
            quantity=name,
            title="\n".join([name.replace("_", " ").capitalize().replace("Fedavg", "FedAvg"), *named, *where]),
            x=along,
            lines=dimensions[lines[0]] if lines else None,
            values=values[place],
            failed=failed[place],
            unstable=unstable[place],
            branch=branch[place],
            without_privacy=without_privacy[place],
            epsilons=epsilons[place] if epsilons is not None and (epsilons[place] > 0).any() else None,
        )


def wrapped(text: str) -> str:
    """Wrap a long label and keep its end. Swept values often differ only there, and `label` alone would cut it off."""
    lines = textwrap.wrap(text, 28)
    return "\n".join(map(label, lines if len(lines) <= 3 else [lines[0], "…", lines[-1]]))
