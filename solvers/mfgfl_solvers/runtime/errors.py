"""What the solvers raise about their surroundings. This imports nothing, so that a command can catch it cheaply."""


class CompilerDisabled(RuntimeError):
    """Numba's compiler is switched off, and the kernels use instructions that Python cannot run."""
