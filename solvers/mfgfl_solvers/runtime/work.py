"""The model of time and memory: what each elementary kind of work costs, and how many of a thing fit in a budget.

A caller counts its work in these terms, and keeps only its own budget, such as "ten seconds of runs". The prices are
rough, and are for one thread. Sizes go by them and never by the clock, so a seed gives the same result on a slow
computer as on a fast one. A change of price therefore changes results. `mfgfl.limits` refuses work that is too large.
"""

from dataclasses import dataclass

# About how many runs are made at once, and so share Python's time.
_RUNS_TOGETHER = 100


@dataclass(frozen=True)
class Work:
    """Work on any number of like things at once, such as runs or weights. It takes `fixed + count · each` seconds."""

    each: float
    fixed: float = 0.0

    def seconds(self, count: float = 1) -> float:
        return float(self.fixed + count * self.each)

    def seconds_each(self, among: int = _RUNS_TOGETHER) -> float:
        """What one thing takes with its part of the fixed time, when `among` of them share that."""
        return self.seconds(among) / among

    def runs_within(self, seconds: float, least: int, most: int) -> int:
        """How many runs fit in these seconds, each with a part of the fixed time."""
        return how_many_fit(seconds, self.seconds_each(among=min(most, _RUNS_TOGETHER)), least, most)

    def repeated(self, times: float) -> "Work":
        return Work(times * self.each, times * self.fixed)

    def __add__(self, other: "Work") -> "Work":
        return Work(self.each + other.each, self.fixed + other.fixed)


def how_many_fit(budget: float, each: float, least: float, most: float) -> int:
    """The number of things that a budget pays for, kept between `least` and `most`. It may be in seconds or bytes."""
    return int(min(max(budget / each, least), most))


class Seconds:
    """The prices of time. A table's predictor adds two of its own, `seconds_a_row` and `seconds_a_call`."""

    # One local step of training. The count is of the weights that it moves.
    COMPILED_STEP = Work(each=1.5e-9, fixed=2e-8)
    NUMPY_STEP = Work(each=1e-8, fixed=6e-5)
    TRACED_STEP = Work(each=1.5e-8, fixed=2e-4)
    NORMAL_DRAW = 1e-8

    # Scoring one model on one client, beside the client's rows.
    SCORED_CLIENT = 5e-8
    # Setting up a trial of some settings. The count is of its runs.
    TRIAL = Work(each=1e-6, fixed=5e-5)
    TRIAL_ON_HELD_OUT_ROWS = Work(each=0.0, fixed=4e-4)

    # One client's step and one row on a sampled path, with their adjoints. The count is of weights.
    PATH_STEP = Work(each=4e-9, fixed=1e-7)
    PATH_ROW = Work(each=1e-9, fixed=2e-8)
    # A network's rows go in matrix products, but its many weights make tapes that outgrow the cache.
    NETWORK_PATH_STEP = Work(each=1.2e-8, fixed=1e-7)
    NETWORK_PATH_ROW = Work(each=5e-10, fixed=2e-8)
    # Python's time in a step of all the paths, and in calling a formula for them.
    STEP_OF_ALL_PATHS = 8e-5
    FORMULA_CALL = 4e-5

    # One multiplication in a step of the normal closure. The count is of clients.
    CLOSURE_MATRIX_TERM = Work(each=1e-10, fixed=6e-10)
    CLOSURE_NOISE_TERM = Work(each=5e-11, fixed=1e-9)
    CLOSURE_TERM_WITH_ADJOINT = Work(each=2e-10, fixed=4e-9)
    # Fitting a gradient over a normal cloud. The counts are of a cubature's terms, and of a covariance's entries.
    CUBATURE = Work(each=1e-7, fixed=3e-4)
    FITTED_ROW = Work(each=1.5e-10, fixed=1e-8)
    FITTED_SOFTMAX_TERM = 6e-9

    # One type's monotone step along one axis of a grid, backward and forward. The count is of nodes.
    GRID_MOVE = Work(each=2e-9, fixed=2e-7)
    GRID_AVERAGING = 2e-4
    # One row of a table at one node.
    TABULATED_ROW = 1.5e-8
    # One node's step in a moving window of one, two and three weights.
    WINDOW_NODE = (5e-8, 5e-8, 1e-7)
    # One weight's step of a particle on tabulated losses, and of a client's copy on a formula. And a row that it reads.
    PARTICLE_MOVE = 4e-9
    FORMULA_MOVE = 5e-8
    COPIED_ROW = 1.2e-8

    # The least that one weight of a separable game takes on its grid.
    SOLVED_WEIGHT = 0.03

    # One weight's step among finitely many players, of whom one deviates. The count is of players.
    PLAYERS_STEP = Work(each=1.3e-7, fixed=3e-7)
    PLAYERS_ROW = 1e-8

    EXPORTED_RATE = 3e-6


class InPasses:
    """Prices as multiples of one pass, which is a row's gradient or a whole run."""

    SCORED_ROW = 0.5
    GRADIENT_OF_A_RUN = 5


class Bytes:
    """The prices of memory."""

    NUMBER = 8.0
    SAVED_WEIGHT = 3e3
    """One weight of a separable game, for one type at one saved time."""
    SEARCHED_RATE = 500.0
    """One rate of a schedule, with all that a descent remembers of it."""
    TAPED_WEIGHT = 96.0
    """One weight at one step of a sampled path, with what its adjoint needs."""
