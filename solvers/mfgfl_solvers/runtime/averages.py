"""The mean over random draws, and how far off it may be."""

import math
from typing import Any

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats


@np.errstate(all="ignore")  # A run that diverged has an infinite risk.
def mean_and_error(values: Floats, axes: tuple[int, ...] = (0,)) -> tuple[Any, Any]:
    """The standard error is 0 for one draw. Both are NaN if any value is."""
    count = math.prod(values.shape[axis] for axis in axes)
    return values.mean(axis=axes), values.std(axis=axes) / math.sqrt(max(count - 1, 1))
