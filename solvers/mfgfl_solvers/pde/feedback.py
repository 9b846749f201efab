"""A solved policy, read at the times that a simulation asks for."""

from bisect import bisect_right

from mfgfl_solvers.pde.passes import Passes, Policy
from mfgfl_solvers.runtime.arrays import Floats


class FeedbackPolicy:
    """One segment of the policy is in memory at a time, so ask in order of time."""

    def __init__(self, passes: Passes, policy: Policy) -> None:
        self.lattice = passes.problem.lattice
        # A little early, to forgive the rounding of a time that is a stage's start.
        self._starts = (passes.problem.stage_starts[:-1] - 1e-6 * passes.problem.motion.dt).tolist()
        self._policy, self._segments = policy, passes.segments
        self._first = self._last = 0

    def at(self, time: float) -> Floats:
        """The rates (type, weight, padded node) of the step that contains `time`. The next call may overwrite them."""
        step = bisect_right(self._starts, time) - 1
        if not self._first <= step < self._last:
            self._first, self._last = self._segments[bisect_right(self._segments, step, key=min) - 1]
            self._rates = self._policy(self._first, self._last)
        return self._rates[(step - self._first) % len(self._rates)]
