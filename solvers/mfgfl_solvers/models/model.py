"""What training, planning and forecasting ask of the clients' losses."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.copies import Copies
from mfgfl_solvers.runtime.streams import BATCH


class Batch(NamedTuple):
    """For each of some points, whose loss is meant and on which random rows. Arrays are (point,)."""

    clients: Integers
    clock: Integers
    """The step of the game's clock, which says whether a fault has begun."""
    streams: Integers | None = None
    """They fix the rows and the noise. None asks for the exact loss, on all rows."""
    step: int = 0
    """The local step, counted from the round's start."""
    purpose: int = BATCH
    """Tells apart the batches of one step."""
    copies: Copies | None = None

    def part(self, points: slice | Integers) -> Self:
        return self._replace(
            clients=self.clients[points],
            clock=self.clock[points],
            streams=None if self.streams is None else self.streams[points],
            copies=self.copies and self.copies._replace(index=self.copies.index[points]),
        )

    def exact(self) -> Self:
        return self._replace(streams=None)


def exact_batch(clients: Integers, clock: int = -1) -> Batch:
    """By default before any fault."""
    return Batch(clients, np.full(clients.size, clock))


class Model(Protocol):
    """The clients' losses. `weights` and `directions` are (point, weight)."""

    def losses(self, weights: Floats, batch: Batch) -> Floats:
        """(point,), always exact."""

    def gradients(self, weights: Floats, batch: Batch) -> Floats: ...

    def hessian_products(self, weights: Floats, directions: Floats, batch: Batch) -> Floats:
        """The gradient of `gradients` · `directions`, with the rows and the noise held fixed."""

    def gradient_covariances(self, weights: Floats, batch: Batch) -> Floats:
        """(point, weight, weight): of `gradients`, over all streams."""
