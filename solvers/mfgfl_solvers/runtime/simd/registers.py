"""Asking LLVM for the widest vector registers."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def use_widest_registers(typing: Any) -> Any:
    """Call this in a kernel whose plain loops are bound by arithmetic. On Intel, LLVM would use half of AVX-512."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` does not know it.

    return types.none(), generate
