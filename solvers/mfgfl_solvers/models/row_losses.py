"""One row's loss as a function of the model's output z, for every engine:  ℓ = ½ (z − y)²  or  ln(1 + eᶻ) − y z.

Outputs and targets are numbers, or packs of several rows.
"""

from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import bounded_exp, small_log1p

LINEAR, LOGISTIC, SOFTMAX = range(3)


@kernel(inline=True)
def row_loss(link: int, output: float, target: float) -> float:
    """Half the squared error, or the cross-entropy of a logit."""
    if link == LINEAR:
        return 0.5 * (output - target) * (output - target)
    return 0.5 * (output + abs(output)) - target * output + small_log1p(bounded_exp(-abs(output)))


@kernel(inline=True)
def row_slope(link: int, output: float, target: float) -> float:
    """The loss's first derivative in the output."""
    if link == LINEAR:
        return output - target
    return 1.0 / (1.0 + bounded_exp(-output)) - target


@kernel(inline=True)
def row_curvature(link: int, output: float) -> float:
    """The loss's second derivative in the output."""
    if link == LINEAR:
        return 0.0 * output + 1.0
    tail = bounded_exp(-abs(output))
    return tail / ((1.0 + tail) * (1.0 + tail))
