"""Choosing the rate at a node, or at a pack of them. `rise` and `bend` are the value's central differences."""

import math

from mfgfl_solvers.pde.chain import Node, RateChoice, shift_and_variance
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import clip, larger, smaller
from mfgfl_solvers.runtime.simd.packs import Pack

# An effort too small to matter unless the client is indifferent, whom it then keeps at the reference.
_TIE_BREAKER = 1e-290


@kernel(inline=True)
def twice_hamiltonian(choice: RateChoice, node: Node, rise: Pack, bend: Pack, rate: Pack) -> Pack:
    """The Hamiltonian is the expected change of the value over one move, plus the effort."""
    shift, variance = shift_and_variance(node, rate)
    spread = larger(variance + shift * shift, abs(shift))
    departure = rate - choice.reference
    return bend * spread + (rise * shift + choice.effort * departure * departure)


@kernel(inline=True)
def best_rate(choice: RateChoice, node: Node, rise: Pack, bend: Pack) -> Pack:
    """The minimiser under the true noise, without the diffusion that the grid adds where it is coarse."""
    effort = choice.effort + _TIE_BREAKER
    curvature = bend * (node.scaled + node.descent * node.descent) + effort
    pull = node.descent * (0.5 * rise + bend * node.coast) + effort * choice.reference
    # Where the Hamiltonian is not convex, this has the sign of H(lowest) − H(highest), and a tiny divisor sends
    # it to the better end. The middle is nudged so that a tie goes to an end too.
    middle = choice.lowest + (0.5 + 1e-12) * (choice.highest - choice.lowest)
    gain = pull - smaller(curvature, 0.0) * middle
    return clip(gain / larger(curvature, _TIE_BREAKER), choice.lowest, choice.highest)


@kernel(inline=True)
def cell_rate(choice: RateChoice, node: Node, rise: Pack, bend: Pack, ramp: float) -> Pack:
    """The minimiser in continuous time, except that it takes at least `ramp` cells from one end to the other.

    A node in whose cell the rate jumps then has the cell's mean rate, and so depends continuously on the value.
    """
    effort, middle = choice.effort + _TIE_BREAKER, choice.lowest + (0.5 + 1e-12) * (choice.highest - choice.lowest)
    curvature = bend * node.scaled + effort
    gain = node.descent * (0.5 * rise) + effort * choice.reference - curvature * middle
    least = abs(node.descent * bend) * (ramp / (choice.highest - choice.lowest + 1e-100)) + smaller(curvature, 0.0)
    return clip(middle + gain / larger(larger(curvature, least), _TIE_BREAKER), choice.lowest, choice.highest)


@kernel(inline=True)
def twice_least_hamiltonian(choice: RateChoice, node: Node, rise: Pack, bend: Pack) -> Pack:
    """The exact minimum on the grid. It is at an end, at the bottom of one of three pieces, or where two meet."""
    least = twice_hamiltonian(choice, node, rise, bend, best_rate(choice, node, rise, bend))
    least = smaller(twice_hamiltonian(choice, node, rise, bend, choice.lowest), least)
    least = smaller(twice_hamiltonian(choice, node, rise, bend, choice.highest), least)
    # The pieces where spread = sign · shift. A candidate that does not exist is NaN, which clips to an end.
    for sign in (1.0, -1.0):
        bottom = choice.reference + node.descent * (rise + sign * bend) * (0.5 / choice.effort)
        quadratic = node.scaled + node.descent * node.descent
        linear = node.descent * (node.coast - 0.5 * sign)
        constant = node.base + node.coast * (node.coast - sign)
        root = linear + math.copysign(math.sqrt(linear * linear - quadratic * constant), linear)
        for rate in (bottom, root / quadratic, constant / root):
            rate = clip(rate, choice.lowest, choice.highest)
            least = smaller(twice_hamiltonian(choice, node, rise, bend, rate), least)
    return least
