"""The two schemes, and what the code around the kernels must know of each.

The kernels count a stage of a time step as a step. So a policy, a mean field and a tally have a row for each stage.
"""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats


class Scheme(NamedTuple):
    name: str
    stage_times: tuple[float, ...]
    """As shares of a time step."""
    stage_weights: tuple[float, ...]
    """Of each stage in an integral over time. Their mean is 1."""
    stage_spans: tuple[float, ...]
    """How many times a stage adds its own change to the state that it writes."""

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


MONOTONE = Scheme("monotone", (0.0,), (1.0,), (1.0,))
HIGH_ORDER = Scheme("high_order", (0.0, 0.5, 0.5, 1.0), (2 / 3, 4 / 3, 4 / 3, 2 / 3), (2.0, 2.0, 4.0, 2 / 3))


def scheme_named(name: str | None) -> Scheme:
    return HIGH_ORDER if name == HIGH_ORDER.name else MONOTONE
