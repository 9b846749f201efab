"""One row's loss as a function of the model's output. Every engine takes its losses from here."""

import math

from mfgfl_solvers.jit import kernel

LINEAR, LOGISTIC, SOFTMAX = 0, 1, 2


@kernel(inline=True)
def row_loss(link: int, output: float, target: float) -> float:
    """Half the squared error, or the cross-entropy of a logit."""
    if link == LINEAR:
        return 0.5 * (output - target) ** 2
    return max(output, 0.0) - target * output + math.log1p(math.exp(-abs(output)))


@kernel(inline=True)
def row_slope(link: int, output: float, target: float) -> float:
    """The loss's first derivative in the output."""
    if link == LINEAR:
        return output - target
    return 1.0 / (1.0 + math.exp(-output)) - target


@kernel(inline=True)
def row_curvature(link: int, output: float) -> float:
    """The loss's second derivative in the output."""
    if link == LINEAR:
        return 1.0
    tail = math.exp(-abs(output))
    return tail / (1.0 + tail) ** 2
