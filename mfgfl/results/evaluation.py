"""What `evaluate` returns."""

from dataclasses import dataclass

from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """A policy's score, in the mean field that the policy itself produces."""

    types: tuple[str, ...]
    cost: Floats
    """J by type."""
    best_response_cost: Floats
    """What one client of each type would pay if it alone departed from the policy as well as it could."""
    exploitability: float
    """The difference of the two, averaged by share."""
    exploitability_error: float = 0.0
    """Its standard error, where it is sampled."""
    final_server: Floats
    final_risk: float
    warnings: tuple[str, ...]
