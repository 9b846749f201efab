"""The best linear fit to each client's gradient over its normal cloud, for linear, logistic and softmax regression.

With S = E z zᵀ and z = (w − origin, 1), the fit is ∇L ≈ A z, where A = [H | g − H μ], g = E ∇L and H = E ∇²L. The
penalty is no part of it. Matrices are (row, column, client), as in steps.py.
"""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.models.batches import ClientTable
from mfgfl_solvers.models.row_losses import SOFTMAX
from mfgfl_solvers.moments import row_links
from mfgfl_solvers.moments.row_links import CURVATURE, MEAN, SLOPE, SQUARE, VARIANCE
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.loops import dot
from mfgfl_solvers.runtime.simd.packs import (
    PACK_SIZE,
    aligned_zeros,
    filled,
    lane_sum,
    load,
    row_from,
    store,
    whole_packs,
)

_BLOCK = 256
NO_ROWS = -1


class ClientRows(NamedTuple):
    """Some clients' rows. Client k has the columns from `starts[k]`, padded with rows that have no share."""

    link: int
    x: Floats
    """(feature, row), in whole packs."""
    labels: Floats
    """(2, 2, row): clean or flipped, and then the target or the row's share of its client."""
    starts: Integers
    version: Integers
    """(phase, client): 0 for clean labels, 1 for flipped ones, or NO_ROWS."""
    origin: Floats
    noise_scale: float
    """From the covariance of one row's gradient to that of the noise, for each unit of time."""
    losses: Floats
    """(client,): where E L goes. Empty if it is not wanted."""
    widest: Floats
    """(client,): the largest mean variance of a row's output so far."""
    by_row: Floats
    """(channel, row of a block): room for what row_links.py reads and writes."""
    vectors: Floats
    """(2, output, feature): room for the mean and the gradient."""
    matrices: Floats
    """(3, output, output, feature, feature): room for the covariance, the Hessian and the gradients' squares."""
    room: Floats


def client_rows(
    link: int, table: ClientTable, rows: list[Integers], shares: Floats, version: Integers,
    origin: Floats, noise_scale: float, with_loss: bool = False,
) -> ClientRows:  # fmt: skip
    """`rows` has each client's rows of the table, and `shares` are those rows' in the same order."""
    sizes = np.array([own.size for own in rows])
    width = table.features.shape[1]
    starts = np.append(0, whole_packs(sizes).cumsum())
    outputs = origin.size // width
    chosen = np.concatenate(rows)
    places = np.arange(chosen.size) + np.repeat(starts[:-1] - (sizes.cumsum() - sizes), sizes)
    x = aligned_zeros((width, starts[-1]), float)
    labels = aligned_zeros((2, 2, starts[-1]), float)
    x[:, places] = table.features[chosen].T
    labels[:, 0, places] = table.targets[:, chosen]
    labels[:, 1, places] = shares
    return ClientRows(
        link, x, labels, starts, version, origin, noise_scale, np.zeros(len(rows) * with_loss), np.zeros(len(rows)),
        aligned_zeros((2 * outputs + 3 * outputs**2 + 1, _BLOCK), float), np.zeros((2, outputs, width)),
        np.zeros((3, outputs, outputs, width, width)), np.zeros((outputs + 1, outputs)),
    )  # fmt: skip


@kernel()
def _read_cloud(rows: ClientRows, moment: Floats) -> None:
    """One client's mean and covariance, by output. Its sums start from 0."""
    outputs, width = rows.vectors.shape[1:]
    last = len(moment) - 1
    for a in range(outputs):
        for i in range(width):
            own = i * outputs + a
            rows.vectors[0, a, i] = rows.origin[own] + moment[own, last]
            rows.vectors[1, a, i] = 0.0
            for b in range(a + 1):
                for j in range(width):
                    other = j * outputs + b
                    rows.matrices[0, a, b, i, j] = moment[own, other] - moment[own, last] * moment[other, last]
                    rows.matrices[1, a, b, i, j] = rows.matrices[2, a, b, i, j] = 0.0


@kernel()
def fit_rows(rows: ClientRows, phase: int, moments: Floats, fits: Floats, squares: Floats) -> None:
    """Fill A, and the mean square E g gᵀ of one row's gradient."""
    outputs, width = rows.vectors.shape[1:]
    last = len(moments) - 1
    x = rows.x
    by_row = rows.by_row
    covariances, slopes, curvatures, products, losses = row_links.channels(outputs)
    for k in range(moments.shape[2]):
        _read_cloud(rows, moments[:, :, k])
        version = rows.version[phase, k]
        loss = 0.0
        variance = 0.0
        labels = rows.labels[max(version, 0)]
        end = rows.starts[k + (version != NO_ROWS)]
        for first in range(rows.starts[k], end, _BLOCK):
            count = min(_BLOCK, end - first)
            for a in range(outputs):
                _linear_forms(x, first, count, rows.vectors[0, a], by_row, a)
                for b in range(a + 1):
                    _quadratic_forms(x, first, count, rows.matrices[0, a, b], by_row, covariances + a * outputs + b)
                variance += dot(labels[1, first : first + count], by_row[covariances + a * outputs + a])
            if rows.link == SOFTMAX:
                row_links.expect_softmax(outputs, labels, first, count, by_row, rows.room)
            else:
                row_links.expect_single_output(rows.link, labels, first, count, rows.losses.size > 0, by_row)
            for r in range(count if rows.losses.size else 0):
                loss += by_row[losses, r]
            for a in range(outputs):
                _add_row_sums(x, first, count, by_row, slopes + a, rows.vectors[1, a])
                for b in range(a + 1):
                    pair = a * outputs + b
                    hessian = rows.matrices[1, a, b]
                    square = rows.matrices[2, a, b]
                    _add_outer_sums(x, first, count, by_row, curvatures + pair, hessian)
                    _add_outer_sums(x, first, count, by_row, products + pair, square)
        if rows.losses.size:
            rows.losses[k] = loss
        rows.widest[k] = max(rows.widest[k], variance * (2 / outputs if outputs > 1 else 1.0))
        for a in range(outputs):
            for i in range(width):
                own = i * outputs + a
                constant = rows.vectors[1, a, i]
                for b in range(outputs):
                    hessian = rows.matrices[1, max(a, b), min(a, b), i]
                    square = rows.matrices[2, max(a, b), min(a, b), i]
                    for j in range(width):
                        fits[own, j * outputs + b, k] = hessian[j]
                        squares[own, j * outputs + b, k] = square[j]
                        constant -= hessian[j] * moments[j * outputs + b, last, k]
                fits[own, last, k] = constant
                fits[last, own, k] = squares[last, own, k] = squares[own, last, k] = 0.0
        fits[last, last, k] = squares[last, last, k] = 0.0


@kernel()
def undo_row_fits(
    rows: ClientRows, phase: int, moments: Floats, fits: Floats, of_fits: Floats, of_squares: Floats, of_moments: Floats
) -> None:
    """Add to S's adjoint what those of `fit_rows`'s results give. For one output only. It overwrites `of_fits`."""
    last = len(moments) - 1
    x = rows.x
    by_row = rows.by_row
    of_mean = rows.vectors[1, 0]
    of_covariance = rows.matrices[1, 0, 0]
    for k in range(moments.shape[2]):
        if rows.version[phase, k] == NO_ROWS:
            continue
        _read_cloud(rows, moments[:, :, k])
        for i in range(last):
            for j in range(last):
                of_fits[i, j, k] -= of_fits[i, last, k] * moments[j, last, k]
                of_mean[j] -= fits[i, j, k] * of_fits[i, last, k]
        for first in range(rows.starts[k], rows.starts[k + 1], _BLOCK):
            count = min(_BLOCK, rows.starts[k + 1] - first)
            _linear_forms(x, first, count, rows.vectors[0, 0], by_row, MEAN)
            _quadratic_forms(x, first, count, rows.matrices[0, 0, 0], by_row, VARIANCE)
            _linear_forms(x, first, count, of_fits[:, last, k], by_row, SLOPE)
            _quadratic_forms(x, first, count, of_fits[:, :, k], by_row, CURVATURE)
            _quadratic_forms(x, first, count, of_squares[:, :, k], by_row, SQUARE)
            row_links.undo_single_output(rows.link, rows.labels[rows.version[phase, k]], first, count, by_row)
            _add_row_sums(x, first, count, by_row, MEAN, of_mean)
            _add_outer_sums(x, first, count, by_row, VARIANCE, of_covariance)
        for i in range(last):
            half = 0.5 * of_mean[i]
            for j in range(last):
                of_moments[i, j, k] += of_covariance[i, j]
                half -= of_covariance[i, j] * moments[j, last, k]
            of_moments[i, last, k] += half
            of_moments[last, i, k] += half


@kernel()
def _linear_forms(x: Floats, first: int, count: int, vector: Floats, out: Floats, channel: int) -> None:
    """out[channel, r] = vector · x_r"""
    for r in range(0, count, PACK_SIZE):
        rows = row_from(x, first + r)
        total = filled(0.0)
        for i in range(len(x)):
            total = total + vector[i] * load(rows, i * x.shape[1])
        store(out[channel], r, total)


@kernel()
def _quadratic_forms(x: Floats, first: int, count: int, matrix: Floats, out: Floats, channel: int) -> None:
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
def _add_row_sums(x: Floats, first: int, count: int, factors: Floats, channel: int, out: Floats) -> None:
    """out += Σ factors[channel, r] x_r"""
    for i in range(len(x)):
        total = filled(0.0)
        for r in range(0, count, PACK_SIZE):
            total = total + load(factors[channel], r) * load(x[i], first + r)
        out[i] += lane_sum(total)


@kernel()
def _add_outer_sums(x: Floats, first: int, count: int, factors: Floats, channel: int, out: Floats) -> None:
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
