"""Linear and quadratic forms of a block of rows, and their transposes. `x` is (feature, row), in whole packs."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_sum
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, filled, load, row_from, store


@kernel()
def linear_forms(x: Floats, first: int, count: int, vector: Floats, out: Floats, channel: int) -> None:
    """out[channel, r] = vector · x_r"""
    for r in range(0, count, PACK_SIZE):
        rows, total = row_from(x, first + r), filled(0.0)
        for i in range(len(x)):
            total = total + vector[i] * load(rows, i * x.shape[1])
        store(row_from(out[channel], 0), r, total)


@kernel()
def quadratic_forms(x: Floats, first: int, count: int, matrix: Floats, out: Floats, channel: int) -> None:
    """out[channel, r] = x_rᵀ matrix x_r"""
    for r in range(0, count, PACK_SIZE):
        rows, total = row_from(x, first + r), filled(0.0)
        for i in range(len(x)):
            own = load(rows, i * x.shape[1])
            inner = matrix[i, i] * own
            for j in range(i):
                inner = inner + (matrix[i, j] + matrix[j, i]) * load(rows, j * x.shape[1])
            total = total + own * inner
        store(row_from(out[channel], 0), r, total)


@kernel()
def add_row_sums(x: Floats, first: int, count: int, factors: Floats, channel: int, out: Floats) -> None:
    """out += Σ factors[channel, r] x_r"""
    for i in range(len(x)):
        own, feature, total = row_from(factors[channel], 0), row_from(x[i], first), filled(0.0)
        for r in range(0, count, PACK_SIZE):
            total = total + load(own, r) * load(feature, r)
        out[i] += lane_sum(total)


@kernel()
def add_outer_sums(x: Floats, first: int, count: int, factors: Floats, channel: int, out: Floats) -> None:
    """out += Σ factors[channel, r] x_r x_rᵀ"""
    own = row_from(factors[channel], 0)
    for i in range(len(x)):
        left = row_from(x[i], first)
        for j in range(0, i + 1, 2):  # Two columns share their loads.
            one, other, total, next_total = (
                row_from(x[j], first),
                row_from(x[min(j + 1, i)], first),
                filled(0.0),
                filled(0.0),
            )
            for r in range(0, count, PACK_SIZE):
                weighted = load(own, r) * load(left, r)
                total, next_total = total + weighted * load(one, r), next_total + weighted * load(other, r)
            out[i, j] = out[j, i] = out[i, j] + lane_sum(total)
            if j < i:
                out[i, j + 1] = out[j + 1, i] = out[i, j + 1] + lane_sum(next_total)
