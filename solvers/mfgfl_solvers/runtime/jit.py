"""How every kernel is compiled and cached.

Numba optimises each function and turns it into machine code, and then does both again within each of its callers. Here
that happens once, in the kernel that Python calls, which is most of what shortens a first run. The methods and options
that this takes are private, so pyproject.toml bounds Numba's version.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, event
from numba.core.compiler import Compiler
from numba.core.types.misc import unliteral
from numba.extending import NativeValue, typeof_impl, unbox

from mfgfl_solvers.runtime.errors import CompilerDisabled

Function = TypeVar("Function", bound=Callable[..., Any])

_CPU_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
REGISTER_BITS = 512 if "+avx512f" in _CPU_FEATURES.split(",") else 256

# Full `fastmath` would assume that NaN never occurs, and so remove the checks for it.
_KEEP_ORDER = frozenset({"nsz", "contract"})
_ANY_ORDER = _KEEP_ORDER | {"reassoc", "arcp"}
_PACKAGE = Path(__file__).parents[1]


def kernel(*, reorder: bool = False, inline: bool = False, paste: bool = False) -> Callable[[Function], Function]:
    """Compile a function of arrays and scalars, which cannot allocate, and cache it on disk.

    `reorder` lets sums be regrouped, which they need to vectorise. `inline` is for the small helpers of hot loops.
    `paste` copies the source into its callers', where it is typed with them.
    """

    def compile_lazily(function: Function) -> Function:
        if numba.config.DISABLE_JIT:
            return cast(Function, _refuse_to_run)
        # Numba's cache sees no change in another file. Its file name comes from the function's name, so the name
        # carries a fingerprint.
        function.__qualname__ += f"_{_fingerprint(Path(inspect.getfile(function)))}"
        compile_with = functools.partial(
            numba.njit,
            fastmath=set(_ANY_ORDER if reorder else _KEEP_ORDER),
            forceinline=inline,
            inline="always" if paste else "never",
            error_model="numpy",
            nogil=True,
            no_cfunc_wrapper=True,
            _nrt=False,  # No reference counting, which makes slicing free.
        )
        compiled = _blind_to_constants(compile_with(pipeline_class=_EntryCompiler)(function))
        with contextlib.suppress(RuntimeError):  # No writable folder: compile in each process.
            compiled.enable_caching()
            _tolerate_full_disk(compiled._cache)
        if paste:
            return cast(Function, compiled)
        for_kernels = compile_with(pipeline_class=_CalleeCompiler, no_cpython_wrapper=True)(function)
        return cast(Function, _Kernel(compiled, for_kernels))

    return compile_lazily


def allow_as_arguments(*modules: ModuleType) -> None:
    """A kernel may then take these modules of kernels as arguments, and is compiled once for each.

    Its own file must import them, at any remove, so that the cache sees their changes.
    """
    for module in modules:
        vars(module)["_numba_type_"] = numba.types.Module(module)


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


class _Kernel:
    """Python and other kernels each get a copy of their own, which is compiled when it is first called."""

    def __init__(self, for_python: Any, for_kernels: Any) -> None:
        self._for_python = for_python
        self.for_kernels = _blind_to_constants(for_kernels)

    def __call__(self, *arguments: Any) -> Any:
        return self._for_python(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._for_python, name)


typeof_impl.register(_Kernel)(lambda both, context: numba.typeof(both.for_kernels))
unbox(numba.types.Module)(lambda kind, module, context: NativeValue(module))


class _AlignedLibrary(codegen.JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        """Or registers that spill to the stack would straddle two cache lines, in some processes and not in others."""
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.alignstack = REGISTER_BITS // 8
                function.attributes.add("nounwind")  # llvmlite writes the alignment only beside another attribute.
        super().add_ir_module(module)


class _EntryLibrary(_AlignedLibrary):
    def add_ir_module(self, module: Any) -> None:
        """The wrapper only unpacks Python's arguments, and with many arrays it is as long as the kernel."""
        if module.name == "wrapper":
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module include these."""
        module.data_layout = self._codegen._data_layout


class _CalleeLibrary(_AlignedLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Takes the callers' copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM makes no machine code for these.
        super()._finalize_final_module()


class _EntryCompiler(Compiler):
    """For a kernel that Python calls."""

    library: type = _EntryLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of small objects, which Python's collector would look through again and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _CalleeCompiler(_EntryCompiler):
    """For a kernel that another calls."""

    library = _CalleeLibrary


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
    imports = re.findall(r"^from ([\w.]+) import ([\w, ]*)", text.decode(), re.MULTILINE)
    packages = [package for package, _ in imports]
    members = [f"{package}.{name}" for package, names in imports for name in names.split(", ")]
    modules = map(sys.modules.get, packages + members)
    files = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
    own = [file for file in files if file.is_relative_to(_PACKAGE) or file.parent == source.parent]
    return hashlib.sha256(text + "".join(map(_fingerprint, own)).encode()).hexdigest()[:8]
