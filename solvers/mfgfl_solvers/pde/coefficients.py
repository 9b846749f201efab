"""The coefficients of the HJB and Fokker-Planck equations, as the kernels of both schemes read them.

Their plain definition is `Axis` in `mfg/equations.py`. Here lengths are in cells and times in units of dt, so that
neither h nor dt appears in a kernel, and a `Pack` holds a coefficient at several nodes in a row.
"""

from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, PUSH_PRICE, SERVER, SPREAD_PRICE
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import clip, if_greater
from mfgfl_solvers.runtime.simd.packs import Pack, Row, filled, load, row_from

# Less mass than this stays where it is. That conserves it, and keeps tails clear of slow denormal numbers.
_IMMOBILE_MASS = 1e-150
TIE_BREAKER = 1e-290
"""An effort too small to matter unless the client is indifferent, whom it then keeps at the reference rate."""

CONSTANTS = np.dtype(
    [(name, np.int64) for name in ("stride", "reach", "has_gradient_noise")]
    + [(name, float) for name in ("low", "high", "low_edge", "high_edge", "dt_over_h", "h_over_dt")]
    + [(name, float) for name in ("least_push", "greatest_push", "noise_variance", "coupling", "consensus", "proximal")]
    + [(name, float) for name in ("lowest", "highest", "reference", "effort", "running", "spread")]
    + [(name, float) for name in ("influence", "leverage")]
)
"""The numbers of one type along one axis. `_constants` in `layout.py` fills them in."""


class NoiseArrays(NamedTuple):
    """A general noise's covariance at a stage is the sum, over a type's terms, of a coefficient times a table."""

    tables: Floats
    """(term, entry, node): the diagonal, and then the entries below it by rows."""
    coefficients: Floats
    """(stage, term)"""
    terms: Integers
    """(type, 2): where they begin and end."""


class GameArrays(NamedTuple):
    """A `GridProblem` for the kernels. Nodes are padded to whole packs."""

    constants: Any
    """(type, weight), of `CONSTANTS`."""
    tables: Floats
    """(loss, channel, node). The channels are ∇L by weight, s² by weight, and F."""
    table_of: Integers
    """(stage, type): the loss in force."""
    positions: Floats
    """(weight, node), in the weights' own units."""
    neighbours: Any
    """(weight, 3, byte): a bit for each node that has a neighbour below, one above, and room for the whole stencil."""
    step_lengths: Floats
    """(stage,): the length of the time step to which it belongs."""
    round_stages: int
    margin: int
    """The sum of the axes' reaches."""
    noise: Any
    """`NoiseArrays`, or None for kernels that are compiled without them."""


class RateTerms(NamedTuple):
    """The rate Λ lies between two bounds, and costs effort / 2 · (Λ − reference)²."""

    lowest: float
    highest: float
    reference: float
    effort: float


class Prices(NamedTuple):
    """At `offset` = w − w̄, a client pays loss · F + (spread · offset / 2 + position) · offset + gradient · ∇L."""

    loss: float
    spread: float
    position: float
    gradient: float


class PackedAxis(NamedTuple):
    """One type's equation along one axis at one stage."""

    nodes: int
    stride: int
    reach: int
    """How many nodes the stencil reaches across on each side, in whole packs."""
    has_below: Row
    has_above: Row
    is_inner: Row
    position: Row
    gradient: Row
    gradient_variance: Row
    loss: Row
    has_gradient_noise: bool
    noise_variance: float
    noise: Any
    noise_entry: tuple[int, int, int]
    """The stage, the type and the weight."""
    server: float
    push: float
    consensus: float
    proximal: float
    anchor: float
    control: RateTerms
    prices: Prices


class Node(NamedTuple):
    """What a node's drift and variance are made of."""

    uncontrolled_drift: Pack
    gradient: Pack
    noise_variance: Pack
    gradient_variance: Pack


@kernel(inline=True)
def drift_at(node: Node, rate: Pack) -> Pack:
    return node.uncontrolled_drift - rate * node.gradient


@kernel(inline=True)
def variance_at(node: Node, rate: Pack) -> Pack:
    return node.noise_variance + rate * rate * node.gradient_variance


@kernel(inline=True)
def push_of(constants: Any, server: float, mean_gradient: float) -> float:
    """κ w̄ − β m: the part of the drift that comes from the mean field."""
    return constants.consensus * server - constants.coupling * mean_gradient


@kernel(inline=True)
def axis_of(game: GameArrays, field: Floats, stage: int, client_type: int, weight: int) -> PackedAxis:
    own = game.constants[client_type, weight]
    table = game.tables[game.table_of[stage, client_type]]
    weights = len(game.positions)
    neighbours = game.neighbours[weight]
    server = field[stage, SERVER, weight]
    # Only a trial field of the fixed-point iteration is ever out of range.
    push = clip(push_of(own, server, field[stage, MEAN_GRADIENT, weight]), own.least_push, own.greatest_push)
    anchor = 0.0
    if own.proximal:
        anchor = clip(field[stage - stage % game.round_stages, SERVER, weight], own.low, own.high)
    position_price = gradient_price = 0.0
    if field.shape[1] > PUSH_PRICE:
        push_price = field[stage, PUSH_PRICE, weight]
        position_price = own.leverage * (own.consensus * push_price + field[stage, SPREAD_PRICE, weight])
        gradient_price = -own.leverage * own.coupling * push_price * own.h_over_dt
    return PackedAxis(
        nodes=game.positions.shape[1],
        stride=own.stride,
        reach=own.reach,
        has_below=row_from(neighbours[0], 0),
        has_above=row_from(neighbours[1], 0),
        is_inner=row_from(neighbours[2], 0),
        position=row_from(game.positions[weight], 0),
        gradient=row_from(table[weight], 0),
        gradient_variance=row_from(table[weights + weight], 0),
        loss=row_from(table[2 * weights], 0),
        has_gradient_noise=own.has_gradient_noise != 0,
        noise_variance=own.noise_variance,
        noise=game.noise,
        noise_entry=(stage, client_type, weight),
        server=server,
        push=push * own.dt_over_h,
        consensus=own.consensus * own.dt_over_h,
        proximal=own.proximal * own.dt_over_h,
        anchor=anchor,
        control=RateTerms(own.lowest, own.highest, own.reference, own.effort),
        prices=Prices(own.running, own.spread, position_price, gradient_price),
    )


@kernel(inline=True)
def node_at(axis: PackedAxis, index: int) -> Node:
    """Terms that are zero are not read: on two or three weights, memory is as scarce as arithmetic."""
    uncontrolled_drift = filled(axis.push)
    gradient = load(axis.gradient, index)
    if axis.consensus or axis.proximal:
        position = load(axis.position, index)
        uncontrolled_drift = uncontrolled_drift - axis.consensus * position
        gradient = gradient + axis.proximal * (position - axis.anchor)
    noise_variance = covariance_at(axis.noise, axis.noise_entry, index, axis.noise_variance)
    gradient_variance = load(axis.gradient_variance, index) if axis.has_gradient_noise else filled(0.0)
    return Node(uncontrolled_drift, gradient, noise_variance, gradient_variance)


@kernel(inline=True)
def state_cost_at(axis: PackedAxis, index: int) -> Pack:
    """The running cost that no rate changes. Like `node_at` it branches, so a fast loop calls both first."""
    prices = axis.prices
    cost = prices.loss * load(axis.loss, index) if prices.loss else filled(0.0)
    if prices.spread or prices.position or prices.gradient:
        offset = load(axis.position, index) - axis.server
        cost = cost + (0.5 * prices.spread * offset + prices.position) * offset
        cost = cost + prices.gradient * load(axis.gradient, index)
    return cost


@kernel(inline=True)
def covariance_at(noise: Any, place: tuple[int, int, int], index: int, constant: float) -> Pack:
    """A constant, plus the general noise's covariance at a stage, for a type, in one entry."""
    total = filled(constant)
    if noise is not None:
        stage, client_type, entry = place
        for term in range(noise.terms[client_type, 0], noise.terms[client_type, 1]):
            total = total + noise.coefficients[stage, term] * load(row_from(noise.tables[term, entry], 0), index)
    return total


@kernel(inline=True)
def half_mobile_mass(mass: Pack) -> Pack:
    return if_greater(abs(mass), _IMMOBILE_MASS, 0.5 * mass, 0.0)
