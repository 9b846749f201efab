"""How every kernel is compiled and cached."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Full `fastmath` would assume that NaN never occurs, and so remove the checks for it.
_KEEP_ORDER = frozenset({"nsz", "contract"})
_ANY_ORDER = _KEEP_ORDER | {"reassoc", "arcp"}


def kernel(
    *, parallel: bool = False, reorder: bool = False, inline: bool = False, allocates: bool = False
) -> Callable[[Function], Function]:
    """Compile a function of arrays and scalars, and cache it on disk.

    `reorder` lets sums be regrouped, which they need to vectorise. `inline` is for the small helpers of hot
    loops. Unless it `allocates`, a kernel does no reference counting, which makes slicing free.
    """

    def compile_lazily(function: Function) -> Function:
        sources = _sources(function)
        # Numba's cache sees neither changed options nor a changed callee in another file. Its file name
        # comes from the function's name, so the name carries a fingerprint of both.
        function.__qualname__ += "_" + _fingerprint(sources)
        compiled = numba.njit(
            parallel=parallel,
            fastmath=set(_ANY_ORDER if reorder else _KEEP_ORDER),
            forceinline=inline,
            error_model="numpy",
            nogil=True,
            no_cfunc_wrapper=True,
            _nrt=allocates or parallel,
        )(function)
        compiled.kernel_sources = sources
        with contextlib.suppress(RuntimeError):  # No writable folder: compile in each process.
            compiled.enable_caching()
        return cast(Function, compiled)

    return compile_lazily


def _sources(function: Callable[..., Any]) -> frozenset[str]:
    imported = (getattr(value, "kernel_sources", ()) for value in function.__globals__.values())
    return frozenset({__file__, inspect.getfile(function)}).union(*imported)


@functools.cache
def _fingerprint(sources: frozenset[str]) -> str:
    return hashlib.sha256(b"".join(Path(source).read_bytes() for source in sorted(sources))).hexdigest()[:8]
