"""Small matrices, one for each client. The client is the last axis, so every inner loop vectorises."""

from mfgfl_solvers.arrays import Floats
from mfgfl_solvers.jit import kernel

PLAIN, FIRST_TRANSPOSED, SECOND_TRANSPOSED = range(3)


@kernel()
def add_product(out: Floats, first: Floats, second: Floats, transposed: int, scale: float, keep: float) -> None:
    """out ← keep · out + scale · first @ second, where `keep` is 0 or 1."""
    size, clients = out.shape[0], out.shape[2]
    for row in range(size):
        for column in range(size):
            total = out[row, column]
            if keep == 0:
                for k in range(clients):
                    total[k] = 0.0
            for inner in range(size):
                left = first[inner, row] if transposed == FIRST_TRANSPOSED else first[row, inner]
                right = second[column, inner] if transposed == SECOND_TRANSPOSED else second[inner, column]
                for k in range(clients):
                    total[k] += scale * left[k] * right[k]


@kernel(inline=True)
def add_scaled(out: Floats, scale: float, values: Floats) -> None:
    for k in range(out.size):
        out[k] += scale * values[k]


@kernel(inline=True)
def add_times(out: Floats, scale: float, first: Floats, second: Floats) -> None:
    for k in range(out.size):
        out[k] += scale * first[k] * second[k]


@kernel(inline=True)
def fill(out: Floats, value: float) -> None:
    for k in range(out.size):
        out[k] = value


@kernel(reorder=True)
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for k in range(first.size):
        total += first[k] * second[k]
    return total
