"""A game on a lattice as the kernels of both schemes read it: a move along an axis, with its rates and costs.

A node's `shift` is its drift in cells a step, and its `variance` is that of a step, in cells².
"""

from typing import Any, NamedTuple

from mfgfl_solvers.motion import MEAN_GRADIENT, PUSH_PRICE, SERVER, SPREAD_PRICE
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import clip
from mfgfl_solvers.runtime.simd.packs import Pack, Row, filled, load, row_from

# Columns of Chain.by_type and Chain.by_axis.
BASE_VARIANCE, LOWEST, HIGHEST, REFERENCE, INFLUENCE, LEVERAGE = range(6)
LOW, HIGH, LOW_EDGE, HIGH_EDGE, CELLS_A_DRIFT, DRIFT_A_CELL, LEAST_PUSH, GREATEST_PUSH = range(8)
# Less mass than this stays where it is. That conserves it, and keeps tails clear of slow denormal numbers.
IMMOBILE_MASS = 1e-150


class NoiseArrays(NamedTuple):
    """A general noise's covariance at a step is the sum, over a type's terms, of a coefficient times a table."""

    tables: Floats
    """(term, entry, node): the diagonal, and then the entries below it by rows."""
    coefficients: Floats
    """(step, term)"""
    terms: Integers
    """(type, 2): where they begin and end."""


class Chain(NamedTuple):
    """A game on a lattice, for the kernels. Lengths are in cells, times in steps, and nodes in whole packs."""

    tables: Floats
    """(loss, channel, node). The channels are ∇L by weight, s² by weight, and F."""
    table_of: Integers
    """(step, type): the loss in force."""
    stage_lengths: Floats
    """(step,): 1, except in the time steps that are cut short to land on a given time."""
    positions: Floats
    """(weight, node), in the weights' own units."""
    neighbours: Any
    """(weight, 2, byte): a bit for each node that has a neighbour below, and above."""
    reach: Any
    """The monotone scheme's, or None. (weight + 1,): how many nodes the moves along all earlier axes can span."""
    inner: Any
    """The high-order scheme's, or None. (weight, byte): a bit for each node that has room for its stencil."""
    by_type: Floats
    """(type, weight, column)"""
    by_axis: Floats
    """(weight, column). The push κ w̄ − β m must stay within its two limits for the chain to be stable."""
    strides: Integers
    margin: int
    """How many nodes a step can span."""
    tile_edges: Integers
    """Tiles are runs of nodes: the units of caching and of threading."""
    has_gradient_noise: bool
    round_steps: int
    dt: float
    running: float
    effort: float
    spread: float
    coupling: float
    consensus: float
    proximal: float
    noise: Any
    """`NoiseArrays`, or None for kernels that are compiled without them."""


class BackwardArrays(NamedTuple):
    """What a backward pass reads and writes."""

    field: Floats
    exact: bool
    """Whether to take the grid's true minimum, in which case no policy is written."""
    values: Floats
    """(slot, type, node). Step n lives in slot n modulo their number.

    Each row has a margin of `chain.margin` on both sides, so that a neighbour can be read before it is known to
    exist.
    """
    policy: Floats
    """Step n's goes to `policy[n − first]`, unless there are no steps here."""
    slots: Integers
    saved: Floats
    """The value of step n + `saved_lead` goes to `saved[slots[n]]`, unless that is negative."""
    saved_lead: int


class AxisMove(NamedTuple):
    """One type's move along one axis at one step."""

    position: Row
    gradient: Row
    gradient_variance: Row
    loss: Row
    has_below: Row
    has_above: Row
    has_gradient_noise: bool
    base_variance: float
    push: float
    consensus: float
    proximal: float
    anchor: float
    noise: Any
    noise_place: tuple[int, int, int]
    """The step, the type and the axis."""


class RateChoice(NamedTuple):
    lowest: float
    highest: float
    reference: float
    effort: float


class Prices(NamedTuple):
    """A step's cost is (spread · away / 2 + position) · away + gradient · ∇L, at a distance from the server."""

    server: float
    spread: float
    position: float
    gradient: float


class Node(NamedTuple):
    """At the rate λ, a node's shift is `coast` − λ `descent`, and its variance `base` + λ² `scaled`."""

    coast: Pack
    descent: Pack
    base: Pack
    scaled: Pack


@kernel(inline=True)
def push_of(chain: Chain, field: Floats, step: int, axis: int) -> float:
    """The part of the drift that comes from the mean field."""
    return chain.consensus * field[step, SERVER, axis] - chain.coupling * field[step, MEAN_GRADIENT, axis]


@kernel(inline=True)
def move_of(chain: Chain, field: Floats, step: int, kind: int, axis: int) -> AxisMove:
    geometry, table, weights = chain.by_axis[axis], chain.tables[chain.table_of[step, kind]], chain.strides.size
    cells, anchor = geometry[CELLS_A_DRIFT], 0.0
    # Only a trial field of the fixed-point iteration is ever out of range.
    push = clip(push_of(chain, field, step, axis), geometry[LEAST_PUSH], geometry[GREATEST_PUSH])
    if chain.proximal:
        anchor = clip(field[step - step % chain.round_steps, SERVER, axis], geometry[LOW], geometry[HIGH])
    return AxisMove(
        row_from(chain.positions[axis], 0),
        row_from(table[axis], 0),
        row_from(table[weights + axis], 0),
        row_from(table[2 * weights], 0),
        row_from(chain.neighbours[axis, 0], 0),
        row_from(chain.neighbours[axis, 1], 0),
        chain.has_gradient_noise,
        chain.by_type[kind, axis, BASE_VARIANCE],
        push * cells,
        chain.consensus * cells,
        chain.proximal * cells,
        anchor,
        chain.noise,
        (step, kind, axis),
    )


@kernel(inline=True)
def choice_of(chain: Chain, kind: int, axis: int) -> RateChoice:
    own = chain.by_type[kind, axis]
    return RateChoice(own[LOWEST], own[HIGHEST], own[REFERENCE], chain.effort * chain.dt)


@kernel(inline=True)
def prices_of(chain: Chain, field: Floats, step: int, kind: int, axis: int) -> Prices:
    position = gradient = 0.0
    if field.shape[1] > PUSH_PRICE:
        scale, push_price = chain.dt * chain.by_type[kind, axis, LEVERAGE], field[step, PUSH_PRICE, axis]
        position = scale * (chain.consensus * push_price + field[step, SPREAD_PRICE, axis])
        gradient = -scale * chain.coupling * push_price * chain.by_axis[axis, DRIFT_A_CELL]
    return Prices(field[step, SERVER, axis], chain.spread * chain.dt, position, gradient)


@kernel(inline=True)
def noise_entry(noise: Any, step: int, kind: int, entry: int, index: int, constant: float) -> Pack:
    """An entry of the general noise's covariance, plus a constant."""
    total = filled(constant)
    if noise is not None:
        for term in range(noise.terms[kind, 0], noise.terms[kind, 1]):
            total = total + noise.coefficients[step, term] * load(row_from(noise.tables[term, entry], 0), index)
    return total


@kernel(inline=True)
def node_at(move: AxisMove, index: int) -> Node:
    """Terms that are zero are not read: on two or three weights, memory is as scarce as arithmetic."""
    coast, descent = filled(move.push), load(move.gradient, index)
    if move.consensus or move.proximal:
        position = load(move.position, index)
        coast, descent = coast - move.consensus * position, descent + move.proximal * (position - move.anchor)
    scaled = load(move.gradient_variance, index) if move.has_gradient_noise else filled(0.0)
    step, kind, axis = move.noise_place
    return Node(coast, descent, noise_entry(move.noise, step, kind, axis, index, move.base_variance), scaled)


@kernel(inline=True)
def with_standing_costs(total: Pack, move: AxisMove, prices: Prices, running: float, index: int) -> Pack:
    """Add the costs that no rate changes."""
    if running:
        total = total + running * load(move.loss, index)
    if prices.spread or prices.position or prices.gradient:
        away = load(move.position, index) - prices.server
        total = total + (0.5 * prices.spread * away + prices.position) * away
        total = total + prices.gradient * load(move.gradient, index)
    return total


@kernel(inline=True)
def shift_and_variance(node: Node, rate: Pack) -> tuple[Pack, Pack]:
    return node.coast - rate * node.descent, node.base + rate * rate * node.scaled
