"""What both methods of forecasting find."""

from typing import NamedTuple

from mfgfl_solvers.runtime.arrays import Floats

BAND = (0.05, 0.95)
"""The quantiles of the risk's band."""


class RunLaw(NamedTuple):
    """Arrays go by round, from 0. The risk's are NaN in the rounds that are not scored."""

    server: Floats
    server_std: Floats
    risk: Floats
    risk_std: Floats
    risk_band: Floats
    """(round, 2)"""
    square_drift: Floats
    """(round from 1, client): E |w_k − w|², or NaN for a client that did not train."""
    seconds: float
