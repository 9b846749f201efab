"""Operations that Numba lacks, written in LLVM's own instructions."""

from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic


def instruction(define: Callable[..., Any]) -> Any:
    """A Numba intrinsic whose file counts towards the cache's fingerprint of the kernels that import it."""
    defined = intrinsic(define)
    defined.kernel_sources = frozenset({define.__code__.co_filename})
    return defined
