"""Linear and logistic regression. Each kernel is a sum or a mean over `rows`, without the penalty."""

from mfgfl_solvers.arrays import Floats, Integers
from mfgfl_solvers.jit import kernel
from mfgfl_solvers.row_losses import LINEAR, row_curvature, row_loss, row_slope


@kernel(inline=True, reorder=True)
def _dot(row: Floats, weights: Floats) -> float:
    total = weights.dtype.type(0)
    for index in range(weights.size):
        total += row[index] * weights[index]
    return total


@kernel(inline=True)
def _add_multiple(out: Floats, factor: float, row: Floats) -> None:
    rounded = out.dtype.type(factor)
    for index in range(out.size):
        out[index] += rounded * row[index]


@kernel()
def single_output_totals(
    link: int, features: Floats, targets: Floats, rows: Integers, weights: Floats
) -> tuple[float, float, float]:
    loss = error = relative_error = 0.0
    for row in rows:
        output, target = float(_dot(features[row], weights)), float(targets[row])
        loss += row_loss(link, output, target)
        if link == LINEAR:
            error += abs(output - target)
            relative_error += abs((output - target) / target)
        else:
            error += (output > 0) != (target > 0.5)
    return loss, error, relative_error


@kernel()
def single_output_gradient(
    link: int, features: Floats, targets: Floats, rows: Integers, weights: Floats, out: Floats
) -> None:
    share = 1.0 / rows.size
    for index in range(out.size):
        out[index] = 0
    for row in rows:
        _add_multiple(out, share * row_slope(link, _dot(features[row], weights), targets[row]), features[row])


@kernel()
def single_output_hessian_product(
    link: int, features: Floats, rows: Integers, weights: Floats, direction: Floats, out: Floats
) -> None:
    share = 1.0 / rows.size
    for index in range(out.size):
        out[index] = 0
    for row in rows:
        curvature = row_curvature(link, _dot(features[row], weights))
        _add_multiple(out, share * curvature * _dot(features[row], direction), features[row])
