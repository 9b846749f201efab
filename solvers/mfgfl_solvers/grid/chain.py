"""The Markov chain that stands in for the diffusion.

Along one axis, a node moves one cell up or down with probabilities (spread ± shift) / 2, where

    shift = drift · dt / h,    spread = max(variance rate · dt / h² + shift², |shift|).

A step then has the mean and variance of an Euler step, unless the `max` has to add diffusion to keep both
probabilities positive. A move into a wall stays where it is.
"""

from typing import NamedTuple

from mfgfl_solvers.arrays import Floats, Integers
from mfgfl_solvers.jit import kernel
from mfgfl_solvers.motion import MEAN_GRADIENT, PUSH_PRICE, SERVER, SPREAD_PRICE

# Columns of Chain.by_type and Chain.by_axis.
NOISE_VARIANCE, LOWEST, HIGHEST, REFERENCE, INFLUENCE, LEVERAGE = range(6)
LOW, HIGH, SPACING, LEAST_PUSH, GREATEST_PUSH = range(5)


class Chain(NamedTuple):
    """A game on a lattice, packed for the kernels."""

    tables: Floats
    """(loss, channel, node). The channels are ∇L by weight, s² by weight, and F."""
    table_of: Integers
    """(step, type): the loss in force."""
    positions: Floats
    by_type: Floats
    """(type, weight, column)"""
    by_axis: Floats
    """(weight, column). The push κ w̄ − β m must stay within its two limits for the chain to be stable."""
    strides: Integers
    tile_edges: Integers
    """Tiles are runs of whole planes across the first axis: the units of caching and of threading."""
    round_steps: int
    dt: float
    running: float
    effort: float
    spread: float
    coupling: float
    consensus: float
    proximal: float


class Rule(NamedTuple):
    """The scalars of one type's move along one axis at one step. Lengths are in cells and times in steps."""

    cells_per_drift: float
    cells_per_variance: float
    base_variance: float
    push: float
    consensus: float
    proximal: float
    anchor: float
    lowest: float
    highest: float
    reference: float
    effort: float
    server: float
    spread: float
    position_price: float
    gradient_price: float
    low_wall: float
    high_wall: float


@kernel(inline=True)
def push_of(chain: Chain, field: Floats, step: int, axis: int) -> float:
    """The part of the drift that comes from the mean field."""
    return chain.consensus * field[step, SERVER, axis] - chain.coupling * field[step, MEAN_GRADIENT, axis]


@kernel(inline=True)
def rule_of(chain: Chain, field: Floats, step: int, kind: int, axis: int) -> Rule:
    own, geometry = chain.by_type[kind, axis], chain.by_axis[axis]
    spacing = geometry[SPACING]
    cells = chain.dt / spacing
    # Only a trial field of the fixed-point iteration is ever out of range.
    push = clip(push_of(chain, field, step, axis), geometry[LEAST_PUSH], geometry[GREATEST_PUSH])
    anchor = clip(field[step - step % chain.round_steps, SERVER, axis], geometry[LOW], geometry[HIGH])
    position_price = gradient_price = 0.0
    if field.shape[1] > PUSH_PRICE:
        scale, push_price = chain.dt * own[LEVERAGE], field[step, PUSH_PRICE, axis]
        position_price = scale * (chain.consensus * push_price + field[step, SPREAD_PRICE, axis])
        gradient_price = -scale * chain.coupling * push_price
    return Rule(
        cells,
        cells / spacing,
        own[NOISE_VARIANCE] * cells / spacing,
        push * cells,
        chain.consensus * cells,
        chain.proximal,
        anchor,
        own[LOWEST],
        own[HIGHEST],
        own[REFERENCE],
        chain.effort * chain.dt,
        field[step, SERVER, axis],
        chain.spread * chain.dt,
        position_price,
        gradient_price,
        geometry[LOW] + spacing / 2,
        geometry[HIGH] - spacing / 2,
    )


class Node(NamedTuple):
    """At the rate λ, a node's shift is `coast` − λ `descent`, and its variance `base` + λ² `scaled`."""

    coast: float
    descent: float
    base: float
    scaled: float


@kernel(inline=True)
def node_of(rule: Rule, position: float, gradient: float, gradient_variance: float) -> Node:
    return Node(
        rule.push - rule.consensus * position,
        rule.cells_per_drift * (gradient + rule.proximal * (position - rule.anchor)),
        rule.base_variance,
        rule.cells_per_variance * gradient_variance,
    )


@kernel(inline=True)
def shift_and_variance(node: Node, rate: float) -> tuple[float, float]:
    return node.coast - rate * node.descent, node.base + rate * rate * node.scaled


@kernel(inline=True)
def larger(first: float, second: float) -> float:
    """`max` as one instruction. It gives `second` if either is NaN."""
    return first if first > second else second


@kernel(inline=True)
def clip(value: float, low: float, high: float) -> float:
    value = larger(value, low)
    return value if value < high else high
