"""Every client's loss and gradient at one model."""

from mfgfl_solvers.models.model import Model, gradient, value
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel


@kernel()
def client_values_and_gradients(
    model: Model, features: Floats, targets: Floats, starts: Integers, every_row: Integers, weights: Floats,
    values: Floats, gradients: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """A client with no rows keeps what it has."""
    for client in range(values.size):
        rows = every_row[starts[client] : starts[client + 1]]
        if rows.size:
            values[client] = value(model, features, targets, rows, weights, scratch)
            gradient(model, features, targets, rows, weights, gradients[client], scratch)
