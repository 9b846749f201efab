"""For the plain loops that LLVM vectorises by itself."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel


@intrinsic
def use_widest_registers(typing: Any) -> Any:
    """Call this in a kernel whose plain loops are bound by arithmetic. On Intel, LLVM would use half of AVX-512."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` does not know it.

    return types.none(), generate


@kernel(reorder=True)
def dot(first: Floats, second: Floats) -> float:
    use_widest_registers()
    total = 0.0
    for i in range(first.size):
        total += first[i] * second[i]
    return total
