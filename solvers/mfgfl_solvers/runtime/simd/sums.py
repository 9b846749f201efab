"""Sums that may be regrouped, and so vectorise."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.registers import use_widest_registers


@kernel(reorder=True)
def dot(first: Floats, second: Floats) -> float:
    use_widest_registers()
    total = 0.0
    for i in range(first.size):
        total += first[i] * second[i]
    return total
