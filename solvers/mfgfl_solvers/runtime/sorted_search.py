"""Finding a level among running totals."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel


@kernel(inline=True)
def first_above(totals: Floats, level: float) -> int:
    low, high = 0, totals.size - 1
    # The terms are often equal, and then this guess is right.
    guess = min(int(level / totals[-1] * totals.size), high)
    if totals[guess] > level and (guess == 0 or totals[guess - 1] <= level):
        return guess
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if totals[middle] > level else (middle + 1, high)
    return low
