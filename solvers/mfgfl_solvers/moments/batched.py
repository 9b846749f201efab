"""Small matrices, one for each client. The client is the last axis, so every inner loop vectorises."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_count, load, store

PLAIN, FIRST_TRANSPOSED, SECOND_TRANSPOSED = range(3)


@kernel()
def add_product(out: Floats, first: Floats, second: Floats, transposed: int, scale: float, keep: float) -> None:
    """out ← keep · out + scale · first @ second, where `keep` is 0 or 1."""
    size = out.shape[0]
    for row in range(size):
        left = first[:, row] if transposed == FIRST_TRANSPOSED else first[row]
        # Four sums at a time, since each must wait for its own last term.
        for column in range(0, size - 3, 4):
            a, b = _column(second, column, transposed), _column(second, column + 1, transposed)
            c, d = _column(second, column + 2, transposed), _column(second, column + 3, transposed)
            for k in range(0, out.shape[2], lane_count(out)):
                factor = load(left, 0, k, 0.0)
                sum_a, sum_b = factor * load(a, 0, k, 0.0), factor * load(b, 0, k, 0.0)
                sum_c, sum_d = factor * load(c, 0, k, 0.0), factor * load(d, 0, k, 0.0)
                for inner in range(1, size):
                    factor = load(left, inner, k, 0.0)
                    sum_a, sum_b = sum_a + factor * load(a, inner, k, 0.0), sum_b + factor * load(b, inner, k, 0.0)
                    sum_c, sum_d = sum_c + factor * load(c, inner, k, 0.0), sum_d + factor * load(d, inner, k, 0.0)
                _put(out[row], column, k, scale * sum_a, keep)
                _put(out[row], column + 1, k, scale * sum_b, keep)
                _put(out[row], column + 2, k, scale * sum_c, keep)
                _put(out[row], column + 3, k, scale * sum_d, keep)
        for column in range(size - size % 4, size):
            right = _column(second, column, transposed)
            for k in range(0, out.shape[2], lane_count(out)):
                total = load(left, 0, k, 0.0) * load(right, 0, k, 0.0)
                for inner in range(1, size):
                    total = total + load(left, inner, k, 0.0) * load(right, inner, k, 0.0)
                _put(out[row], column, k, scale * total, keep)


@kernel(paste=True)
def _column(matrices: Floats, column: int, transposed: int) -> Floats:
    return matrices[column] if transposed == SECOND_TRANSPOSED else matrices[:, column]


@kernel(inline=True)
def _put(row: Floats, column: int, k: int, values: float, keep: float) -> None:
    store(row, column, k, values + load(row, column, k, 0.0) if keep else values)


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
