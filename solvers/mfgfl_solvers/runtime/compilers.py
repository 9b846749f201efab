"""Numba's compiler, spared the work that it would do twice. That is most of what shortens a first run.

Numba optimises each function and turns it into machine code, and then does both again within each of its callers. Here
that happens once, in the kernel that Python calls. The methods are private, so pyproject.toml bounds Numba's version.
"""

import gc
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _EntryLibrary(JITCodeLibrary):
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


class _CalleeLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Takes the callers' copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM makes no machine code for these.
        super()._finalize_final_module()


class EntryCompiler(Compiler):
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


class CalleeCompiler(EntryCompiler):
    """For a kernel that another calls."""

    library = _CalleeLibrary
