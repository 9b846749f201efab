"""Vector registers as values in kernels, where LLVM does not vectorise well enough by itself."""
