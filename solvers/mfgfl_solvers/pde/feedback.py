"""A solved policy, read at the times that a simulation asks for."""

from bisect import bisect_right

from mfgfl_solvers.pde.interpolation import unbiased
from mfgfl_solvers.pde.passes import Passes, Policy
from mfgfl_solvers.runtime.arrays import Floats


class FeedbackPolicy:
    """One segment of the policy is in memory at a time, so ask in order of time."""

    def __init__(self, passes: Passes, policy: Policy) -> None:
        self._problem = problem = passes.problem
        self.lattice = problem.lattice
        # A little early, to forgive the rounding of a time that is a stage's start.
        self._starts = (problem.stage_starts[:-1] - 1e-6 * problem.motion.dt).tolist()
        self._policy = policy
        self._segments = passes.segments
        self._first = self._last = 0

    def at(self, time: float) -> Floats:
        """The rates (type, weight, padded node) of the step that contains `time`. The next call may overwrite them."""
        step = bisect_right(self._starts, time) - 1
        if not self._first <= step < self._last:
            self._first, self._last = self._segments[bisect_right(self._segments, step, key=min) - 1]
            self._rates = self._policy(self._first, self._last)
        return self._rates[(step - self._first) % len(self._rates)]

    def for_interpolation(self, time: float) -> Floats:
        """The same, for windows and particles, which read it between the nodes.

        With three weights the lattice is coarse. The high-order scheme's rates are still so accurate that the bias of
        linear interpolation would be their main error. Without it they are right on average, but may pass their bounds
        a little beside a node where they meet one.
        """
        is_biased = len(self.lattice.shape) == 3 and self._problem.scheme.cell_order > 2 and self._problem.has_choice
        return unbiased(self.at(time), self.lattice) if is_biased else self.at(time)
