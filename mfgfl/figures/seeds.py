"""Averaging over swept seeds, for a sweep's figure and its table alike."""

import math

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats


def is_seed(key: str) -> bool:
    return key.endswith(".seed")


@np.errstate(all="ignore")
def mean_and_error(values: Floats, axes: tuple[int, ...]) -> tuple[Floats, Floats]:
    """The standard error is 0 for one seed. Both are NaN if any value is."""
    count = math.prod(values.shape[axis] for axis in axes)
    return values.mean(axis=axes), values.std(axis=axes) / math.sqrt(max(count - 1, 1))
