"""What the training kernels are told."""

from typing import NamedTuple

from mfgfl_solvers.runtime.arrays import Floats, Integers


class Table(NamedTuple):
    """Client k has rows `starts[k]` to `starts[k + 1]`."""

    features: Floats
    targets: Floats
    """(2, row): as they are, and as a fault flips them."""
    starts: Integers
    every_row: Integers
    """0, 1, 2, …: a full batch is a slice of it."""


class Clients(NamedTuple):
    weights: Floats
    """(client,): in the server's average."""
    full_steps: Integers
    """(client,): the local steps of a whole round."""
    flips_at: Floats
    """(client,): the step of the game's clock from which its labels are flipped, or infinity."""
    noise: Floats
    """(client, weight): the standard deviation that a step adds. No columns without noise."""


class Rule(NamedTuple):
    """The algorithm. A zero switches its part off."""

    step: float
    batch: int
    shuffles: bool
    clock_steps: int
    """How far a round moves the game's clock."""
    proximal: float
    inner_step: float
    first_order: bool
    q: float
    lipschitz: float
    server_step: float


class Rates(NamedTuple):
    """The multiplier Λ."""

    values: Floats
    """(round, column, weight). A first or last axis of length 1 stands for all."""
    columns: Integers
    """(client,): which column each one follows."""
    fixed: Floats
    """(client, weight): what holds whatever `values` says, or NaN. No columns if nothing is fixed."""


class Cohorts(NamedTuple):
    """Who trains in each of some consecutive rounds."""

    seed: int
    first_round: int
    members: Integers
    """(round, seat)"""
    steps: Integers
    """(round, seat): 0 for a client that is dropped."""
