"""A solved policy, read at the times that a simulation asks for."""

from bisect import bisect_right

from mfgfl_solvers.pde.passes import Passes, Policy
from mfgfl_solvers.runtime.arrays import Floats


class FeedbackPolicy:
    """One segment of the policy is in memory at a time, so ask in order of time."""

    def __init__(self, passes: Passes, policy: Policy) -> None:
        self.lattice, self._motion = passes.problem.lattice, passes.problem.motion
        self._policy, self._segments = policy, passes.segments
        self._first = self._last = 0

    def at(self, time: float) -> Floats:
        """The rates (type, weight, padded node) of the step that contains `time`. The next call may overwrite them."""
        step = min(int(time / self._motion.dt + 1e-6), self._motion.steps - 1)
        if not self._first <= step < self._last:
            self._first, self._last = self._segments[bisect_right(self._segments, step, key=min) - 1]
            self._rates = self._policy(self._first, self._last)
        return self._rates[(step - self._first) % len(self._rates)]
