"""Small matrices, one for each client. The client is the last axis, so every inner loop vectorises."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, filled, load_before, store_before

PLAIN, FIRST_TRANSPOSED, SECOND_TRANSPOSED = range(3)


@kernel()
def add_product(out: Floats, first: Floats, second: Floats, transposed: int, scale: float, keep: float) -> None:
    """out ← keep · out + scale · first @ second, where `keep` is 0 or 1."""
    size, _, clients = out.shape
    for k in range(0, clients, PACK_SIZE):
        for row in range(size):
            left = first[:, row] if transposed == FIRST_TRANSPOSED else first[row]
            for column in range(size):
                right = second[column] if transposed == SECOND_TRANSPOSED else second[:, column]
                total = filled(0.0)
                for inner in range(size):
                    factor = load_before(left[inner], k, clients, 0.0)
                    total = total + factor * load_before(right[inner], k, clients, 0.0)
                kept = load_before(out[row, column], k, clients, 0.0) if keep else filled(0.0)
                store_before(out[row, column], k, clients, kept + scale * total)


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
