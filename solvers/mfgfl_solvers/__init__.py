"""Numerical kernels of mfgfl: arrays in, arrays out. Not a public interface."""
