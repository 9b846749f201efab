"""Choosing the rate at one node. `slope` and `bend` are half the value's central first and second differences."""

import math

from mfgfl_solvers.grid.chain import Node, Rule, clip, larger, shift_and_variance
from mfgfl_solvers.jit import kernel


@kernel(inline=True)
def hamiltonian(rule: Rule, node: Node, slope: float, bend: float, rate: float) -> float:
    """The expected change of the value over one move, plus the effort."""
    shift, variance = shift_and_variance(node, rate)
    spread = larger(variance + shift * shift, abs(shift))
    departure = rate - rule.reference
    return slope * shift + bend * spread + 0.5 * rule.effort * departure * departure


@kernel(inline=True)
def best_rate(rule: Rule, node: Node, slope: float, bend: float) -> float:
    """The minimiser under the true noise, without the diffusion that the grid adds where it is coarse."""
    curvature = 2 * bend * (node.scaled + node.descent * node.descent) + rule.effort
    pull = node.descent * (slope + 2 * bend * node.coast) + rule.effort * rule.reference
    # Where the Hamiltonian is not convex an end is best, and this has the sign of H(lowest) − H(highest).
    gain = pull - curvature * 0.5 * (rule.lowest + rule.highest)
    end = rule.highest if gain > 0 else rule.lowest if gain < 0 else rule.reference
    return clip(pull / curvature if curvature > 0 else end, rule.lowest, rule.highest)


@kernel(inline=True)
def least_hamiltonian(rule: Rule, node: Node, slope: float, bend: float) -> float:
    """The exact minimum on the grid. It is at an end, at the bottom of one of three pieces, or where two meet."""
    least = hamiltonian(rule, node, slope, bend, best_rate(rule, node, slope, bend))
    least = _improve(least, rule, node, slope, bend, rule.lowest)
    least = _improve(least, rule, node, slope, bend, rule.highest)
    least = _improve_on_upwind_piece(least, rule, node, slope, bend, 1.0)
    return _improve_on_upwind_piece(least, rule, node, slope, bend, -1.0)


@kernel(inline=True)
def _improve_on_upwind_piece(least: float, rule: Rule, node: Node, slope: float, bend: float, sign: float) -> float:
    """Try the piece where spread = sign · shift. A candidate that does not exist is NaN, which clips to an end."""
    bottom = rule.reference + node.descent * (slope + sign * bend) * (1 / rule.effort)
    quadratic = node.scaled + node.descent * node.descent
    linear = node.descent * (0.5 * sign - node.coast)
    constant = node.base + node.coast * (node.coast - sign)
    root = -linear - math.copysign(math.sqrt(linear * linear - quadratic * constant), linear)
    least = _improve(least, rule, node, slope, bend, bottom)
    least = _improve(least, rule, node, slope, bend, root / quadratic)
    return _improve(least, rule, node, slope, bend, constant / root)


@kernel(inline=True)
def _improve(least: float, rule: Rule, node: Node, slope: float, bend: float, rate: float) -> float:
    candidate = hamiltonian(rule, node, slope, bend, clip(rate, rule.lowest, rule.highest))
    return candidate if candidate < least else least
