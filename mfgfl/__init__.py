"""Federated learning as a mean-field game. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mfgfl.errors import InputError, NotConverged
from mfgfl.version import __version__ as __version__

if TYPE_CHECKING:
    from mfgfl.api import *

__all__ = [
    "Baselines",
    "Client",
    "Comparison",
    "Control",
    "Cost",
    "Data",
    "DoubleWell",
    "Dynamics",
    "Equilibrium",
    "Fault",
    "Forecast",
    "Game",
    "Grid",
    "InputError",
    "Linear",
    "Loss",
    "NotConverged",
    "Privacy",
    "Quadratic",
    "Solver",
    "Start",
    "Sweep",
    "Training",
    "TrainingRun",
    "Tuned",
    "baselines",
    "compare",
    "equilibria",
    "evaluate",
    "export",
    "forecast",
    "load",
    "load_game",
    "solve",
    "sweep",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    # NumPy and Numba load on first use, so that `mfgfl --help` does not wait for them.
    if name in __all__:
        return getattr(import_module("mfgfl.api"), name)
    raise AttributeError(f"module 'mfgfl' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
