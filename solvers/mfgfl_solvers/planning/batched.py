"""Small matrices, one for each client. The client is the last axis, so every inner loop vectorises."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_count, load, store

PLAIN, FIRST_TRANSPOSED, SECOND_TRANSPOSED = range(3)


@kernel()
def add_product(out: Floats, first: Floats, second: Floats, transposed: int, scale: float, keep: float) -> None:
    """out ← keep · out + scale · first @ second, where `keep` is 0 or 1."""
    for row in range(out.shape[0]):
        left = first[:, row] if transposed == FIRST_TRANSPOSED else first[row]
        for column in range(out.shape[1]):
            right = second[column] if transposed == SECOND_TRANSPOSED else second[:, column]
            for k in range(0, out.shape[2], lane_count(out)):
                total = load(left, 0, k, 0.0) * load(right, 0, k, 0.0)
                for inner in range(1, out.shape[0]):
                    total = total + load(left, inner, k, 0.0) * load(right, inner, k, 0.0)
                store(out[row], column, k, scale * total + load(out[row], column, k, 0.0) if keep else scale * total)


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
