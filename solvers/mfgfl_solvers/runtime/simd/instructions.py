"""Ways to extend Numba that `kernel` does not offer."""

from collections.abc import Callable
from typing import Any, cast

from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.jit import Function, kernel


def pasted(function: Function) -> Function:
    """A kernel whose source is pasted into its callers'.

    Numba optimises all of a function's callees again, so each thin layer above large kernels costs seconds.
    """
    compiled: Any = kernel()(function)
    compiled.targetoptions["inline"] = "always"
    return cast(Function, compiled)


def instruction(define: Callable[..., Any]) -> Any:
    """A Numba intrinsic whose file counts towards the cache's fingerprint of the kernels that import it."""
    defined = intrinsic(define)
    defined.kernel_sources = frozenset({define.__code__.co_filename})
    return defined


@instruction
def use_widest_registers(typing: Any) -> Any:
    """Call this in a kernel whose plain loops are bound by arithmetic. On Intel, LLVM would use half of AVX-512."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` does not know it.

    return types.none(), generate
