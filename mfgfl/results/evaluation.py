"""What `evaluate` returns."""

from dataclasses import dataclass

from mfgfl.results.deviation import Deviation
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """What `evaluate` returns: a policy's score, in the mean field that the policy itself produces."""

    types: tuple[str, ...]
    cost: Floats
    """J, each type's expected cost."""
    best_response_cost: Floats
    """What one client of each type would pay if it alone departed from the policy as well as it could."""
    exploitability: float
    """`cost` less `best_response_cost`, averaged by share."""
    exploitability_error: float = 0.0
    """The standard error of `exploitability`, where it is sampled."""
    final_server: Floats
    final_risk: float
    warnings: tuple[str, ...]
    deviation: Deviation | None = None
    """With `players`: what one of so many clients gains by deviating, as `gain` and its standard `error`."""
