"""The two schemes, and all that the code around their kernels must know of each.

A time step has one stage or several. A policy, a mean field and a tally have a row for each stage.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.pde import high_order, monotone
from mfgfl_solvers.pde.step_limits import HighOrderLimit, MonotoneLimit
from mfgfl_solvers.runtime.arrays import Floats


class Scheme(NamedTuple):
    name: str
    operators: ModuleType
    """Its kernels: `value_change`, its transpose `mass_change`, and the time stepping `next_turn`."""
    step_limit: type[MonotoneLimit | HighOrderLimit]
    first_difference: tuple[float, ...]
    """The weights of the nodes 1, 2, … cells above, as far as its stencil reaches."""
    stage_times: tuple[float, ...]
    """As shares of a time step."""
    stage_weights: tuple[float, ...]
    """Of each stage in an integral over time. Their mean is 1."""
    value_lead: int
    """The masses at stage n belong with the value at stage n + `value_lead`."""
    has_signed_masses: bool
    has_long_steps: bool
    """Whether its time steps are so few that they should land on the times that matter."""

    @property
    def radius(self) -> int:
        return len(self.first_difference)

    @property
    def stages(self) -> int:
        return len(self.stage_times)

    def row_times(self, step_edges: Floats) -> Floats:
        """The time of each row of a mean field."""
        shares = np.array(self.stage_times)
        return np.append(np.outer(step_edges[:-1], 1 - shares) + np.outer(step_edges[1:], shares), step_edges[-1])

    def integral(self, rows: Floats) -> Floats:
        """Over the first axis, which holds whole time steps, in units of a stage's length."""
        return np.tensordot(self.stage_weights, rows.reshape(-1, self.stages, *rows.shape[1:]).sum(axis=0), 1)


MONOTONE = Scheme(
    name="monotone",
    operators=monotone,
    step_limit=MonotoneLimit,
    first_difference=(0.5,),
    stage_times=(0.0,),
    stage_weights=(1.0,),
    value_lead=0,
    has_signed_masses=False,
    has_long_steps=False,
)
HIGH_ORDER = Scheme(
    name="high_order",
    operators=high_order,
    step_limit=HighOrderLimit,
    first_difference=high_order.FIRST,
    stage_times=(0.0, 0.5, 0.5, 1.0),
    stage_weights=(2 / 3, 4 / 3, 4 / 3, 2 / 3),
    value_lead=1,
    has_signed_masses=True,
    has_long_steps=True,
)


def scheme_named(name: str | None) -> Scheme:
    return HIGH_ORDER if name == HIGH_ORDER.name else MONOTONE
