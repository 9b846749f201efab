"""How every kernel is compiled and cached."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core import event
from numba.core.types.misc import unliteral
from numba.extending import typeof_impl

from mfgfl_solvers.runtime.errors import CompilerDisabled

Function = TypeVar("Function", bound=Callable[..., Any])

REGISTER_BITS = 512 if binding.get_host_cpu_features().get("avx512f") else 256

# Full `fastmath` would assume that NaN never occurs, and so remove the checks for it.
_KEEP_ORDER = frozenset({"nsz", "contract"})
_ANY_ORDER = _KEEP_ORDER | {"reassoc", "arcp"}
_PACKAGE = Path(__file__).parents[1]


def kernel(*, reorder: bool = False, inline: bool = False, paste: bool = False) -> Callable[[Function], Function]:
    """Compile a function of arrays and scalars, which cannot allocate, and cache it on disk.

    `reorder` lets sums be regrouped, which they need to vectorise. `inline` is for the small helpers of hot loops.
    `paste` copies the source into its callers', for thin layers above large kernels: Numba optimises all of a
    function's callees again, so each such layer would cost seconds.
    """

    def compile_lazily(function: Function) -> Function:
        if numba.config.DISABLE_JIT:
            return cast(Function, _refuse_to_run)
        # Numba's cache sees no change in another file, nor the registers' width. Its file name comes from the
        # function's name, so the name carries a fingerprint of both.
        function.__qualname__ += f"_{_fingerprint(Path(inspect.getfile(function)))}_{REGISTER_BITS}"
        compile_with = functools.partial(
            numba.njit,
            fastmath=set(_ANY_ORDER if reorder else _KEEP_ORDER),
            forceinline=inline,
            inline="always" if paste else "never",
            error_model="numpy",
            nogil=True,
            no_cfunc_wrapper=True,
            # No reference counting, which makes slicing free. The option is private, so pyproject.toml bounds
            # Numba's version and a test checks its effect.
            _nrt=False,
        )
        compiled = _blind_to_constants(compile_with()(function))
        with contextlib.suppress(RuntimeError):  # No writable folder: compile in each process.
            compiled.enable_caching()
            _tolerate_full_disk(compiled._cache)
        return cast(
            Function, _Helper(compiled, compile_with(no_cpython_wrapper=True)(function)) if inline else compiled
        )

    return compile_lazily


def _refuse_to_run(*arguments: Any) -> None:
    raise CompilerDisabled("mfgfl computes with compiled kernels, which NUMBA_DISABLE_JIT switches off. Unset it.")


def _tolerate_full_disk(cache: Any) -> None:
    """A kernel that cannot be saved still runs."""
    save = cache.save_overload

    def try_to_save(*arguments: Any) -> None:
        with contextlib.suppress(OSError):
            save(*arguments)

    cache.save_overload = try_to_save


def _blind_to_constants(compiled: Any) -> Any:
    """Or Numba would compile a kernel once more for each constant that another passes to it."""
    typed = compiled.get_call_template
    compiled.get_call_template = lambda arguments, named: typed(tuple(map(unliteral, arguments)), named)
    return compiled


class _Helper:
    """Kernels get a copy with no entry from Python, which would take as long to compile as the helper itself."""

    def __init__(self, for_python: Any, for_kernels: Any) -> None:
        self._for_python, self.for_kernels = for_python, _blind_to_constants(for_kernels)

    def __call__(self, *arguments: Any) -> Any:
        return self._for_python(*arguments)


typeof_impl.register(_Helper)(lambda helper, context: numba.typeof(helper.for_kernels))


@contextlib.contextmanager
def watching_compilation(report: Callable[[bool], None]) -> Iterator[None]:
    """Call `report(True)` when a kernel that is not in the cache starts to compile, and `report(False)` at its end."""

    class Listener(event.Listener):
        depth = 0

        def on_start(self, _: Any) -> None:
            self.depth += 1
            report(True)

        def on_end(self, _: Any) -> None:
            self.depth = max(self.depth - 1, 0)
            report(self.depth > 0)

    with event.install_listener("numba:compile", Listener()):
        yield


@functools.cache
def _fingerprint(source: Path) -> str:
    """Of a file, and of all that it imports, at any remove, from this package or from its own folder."""
    text = source.read_bytes()
    modules = (sys.modules.get(name.decode()) for name in re.findall(rb"^from ([\w.]+) import", text, re.MULTILINE))
    files = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
    own = [file for file in files if file.is_relative_to(_PACKAGE) or file.parent == source.parent]
    return hashlib.sha256(text + "".join(map(_fingerprint, own)).encode()).hexdigest()[:8]
