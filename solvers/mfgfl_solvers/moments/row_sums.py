"""Linear and quadratic forms of a block of rows, and their transposes. `x` is (feature, row), in whole packs."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, filled, lane_sum, load, row_from, store


@kernel()
def linear_forms(x: Floats, first: int, count: int, vector: Floats, out: Floats, channel: int) -> None:
    """out[channel, r] = vector · x_r"""
    for r in range(0, count, PACK_SIZE):
        rows = row_from(x, first + r)
        total = filled(0.0)
        for i in range(len(x)):
            total = total + vector[i] * load(rows, i * x.shape[1])
        store(out[channel], r, total)


@kernel()
def quadratic_forms(x: Floats, first: int, count: int, matrix: Floats, out: Floats, channel: int) -> None:
    """out[channel, r] = x_rᵀ matrix x_r"""
    for r in range(0, count, PACK_SIZE):
        rows = row_from(x, first + r)
        total = filled(0.0)
        for i in range(len(x)):
            own = load(rows, i * x.shape[1])
            inner = matrix[i, i] * own
            for j in range(i):
                inner = inner + (matrix[i, j] + matrix[j, i]) * load(rows, j * x.shape[1])
            total = total + own * inner
        store(out[channel], r, total)


@kernel()
def add_row_sums(x: Floats, first: int, count: int, factors: Floats, channel: int, out: Floats) -> None:
    """out += Σ factors[channel, r] x_r"""
    for i in range(len(x)):
        total = filled(0.0)
        for r in range(0, count, PACK_SIZE):
            total = total + load(factors[channel], r) * load(x[i], first + r)
        out[i] += lane_sum(total)


@kernel()
def add_outer_sums(x: Floats, first: int, count: int, factors: Floats, channel: int, out: Floats) -> None:
    """out += Σ factors[channel, r] x_r x_rᵀ"""
    for i in range(len(x)):
        for j in range(0, i + 1, 2):  # Two columns share their loads.
            total = next_total = filled(0.0)
            for r in range(0, count, PACK_SIZE):
                weighted = load(factors[channel], r) * load(x[i], first + r)
                total = total + weighted * load(x[j], first + r)
                next_total = next_total + weighted * load(x[min(j + 1, i)], first + r)
            out[i, j] = out[j, i] = out[i, j] + lane_sum(total)
            if j < i:
                out[i, j + 1] = out[j + 1, i] = out[i, j + 1] + lane_sum(next_total)
