"""Linear and quadratic forms of a block of rows, and their transposes. `x` is (feature, row)."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_count, lane_sum, load, store


@kernel()
def linear_forms(x: Floats, first: int, count: int, vector: Floats, out: Floats, channel: int) -> None:
    """out[channel, r] = vector · x_r"""
    for r in range(0, count, lane_count(x)):
        total = vector[0] * load(x, 0, first + r, 0.0)
        for i in range(1, len(x)):
            total = total + vector[i] * load(x, i, first + r, 0.0)
        store(out, channel, r, total)


@kernel()
def quadratic_forms(x: Floats, first: int, count: int, matrix: Floats, out: Floats, channel: int) -> None:
    """out[channel, r] = x_rᵀ matrix x_r"""
    for r in range(0, count, lane_count(x)):
        total = 0.0 * load(x, 0, first + r, 0.0)
        for i in range(len(x)):
            own = load(x, i, first + r, 0.0)
            inner = matrix[i, i] * own
            for j in range(i):
                inner = inner + (matrix[i, j] + matrix[j, i]) * load(x, j, first + r, 0.0)
            total = total + own * inner
        store(out, channel, r, total)


@kernel()
def add_row_sums(x: Floats, first: int, count: int, factors: Floats, channel: int, out: Floats) -> None:
    """out += Σ factors[channel, r] x_r"""
    for i in range(len(x)):
        total = load(factors, channel, 0, 0.0) * load(x, i, first, 0.0)
        for r in range(lane_count(x), count, lane_count(x)):
            total = total + load(factors, channel, r, 0.0) * load(x, i, first + r, 0.0)
        out[i] += lane_sum(total)


@kernel()
def add_outer_sums(
    x: Floats, first: int, count: int, factors: Floats, one: int, other: int, out: Floats, other_out: Floats
) -> None:
    """out += Σ factors[one, r] x_r x_rᵀ, and the same for the other channel."""
    for i in range(len(x)):
        for j in range(i + 1):
            total = other_total = 0.0 * load(x, i, first, 0.0)
            for r in range(0, count, lane_count(x)):
                product = load(x, i, first + r, 0.0) * load(x, j, first + r, 0.0)
                total = total + product * load(factors, one, r, 0.0)
                other_total = other_total + product * load(factors, other, r, 0.0)
            out[i, j] += lane_sum(total)
            other_out[i, j] += lane_sum(other_total)
            out[j, i], other_out[j, i] = out[i, j], other_out[i, j]
