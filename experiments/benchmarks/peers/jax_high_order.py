"""A sweep of the high-order scheme in one `jax.jit`. Each step of its scans takes the four Runge-Kutta stages."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde.high_order import BEND, RADIUS, RISE, ROUGH
from peers.chain import Array, ArrayChain

_RAMP = 0.5


def high_order_sweep(chain: ArrayChain, field: Array, policy: list[Array]) -> tuple[Array, list[Array]]:
    """`policy` has (stage, type, node) for each weight, and `field` a row for each stage."""
    start = chain.field_of(chain.tables.start_mass)

    def backward(later: tuple[Array, list[Array]], step: Array) -> tuple[tuple[Array, list[Array]], None]:
        stored = list(later[1])

        def change(stage: int, value: Array) -> Array:
            row = 4 * step + 3 - stage
            total, rates = _value_change(chain, value, field[row], field[0, SERVER])
            stored[:] = [jax.lax.dynamic_update_index_in_dim(*pair, row, 0) for pair in zip(stored, rates, strict=True)]
            return total

        return (_runge_kutta(later[0], change), stored), None

    def forward(mass: Array, step: Array) -> tuple[Array, Array]:
        fields = []

        def change(stage: int, own: Array) -> Array:
            fields.append(chain.field_of(own))
            return _mass_change(chain, own, [rates[4 * step + stage] for rates in policy], fields[-1], start[SERVER])

        return _runge_kutta(mass, change), jnp.stack(fields)

    steps = jnp.arange(len(field) // 4)
    (_, policy), _ = jax.lax.scan(backward, (chain.terminal_value(), policy), steps, reverse=True)
    mass, produced = jax.lax.scan(forward, chain.tables.start_mass, steps)
    return jnp.concatenate([produced.reshape(-1, *start.shape), chain.field_of(mass)[None]]), policy


def _runge_kutta(state: Array, change: Callable[[int, Array], Array]) -> Array:
    """A change is that of a quarter of the time step."""
    first = change(0, state)
    second = change(1, state + 2 * first)
    third = change(2, state + 2 * second)
    return state + (2 / 3) * (first + 2 * second + 2 * third + change(3, state + 4 * third))


def _stencil(chain: ArrayChain, axis: int) -> list[tuple[int, Array, Array, Array]]:
    """Each neighbour's offset, and its weights by node in twice the slope, in the bend and in the damping."""
    lattice = chain.problem.lattice
    place, last = np.arange(lattice.size) // lattice.strides[axis] % lattice.shape[axis], lattice.shape[axis] - 1
    is_inner, rows = (place >= RADIUS) & (place <= last - RADIUS), []
    for far in range(RADIUS):
        for side, exists in ((1, place < last), (-1, place > 0)):
            pairs = (side * RISE[far], side), (BEND[far], 1.0), (ROUGH[far], 0.5)
            weights = (np.where(is_inner, wide, narrow * (far == 0) * exists) for wide, narrow in pairs)
            rows.append((side * (far + 1) * int(lattice.strides[axis]), *weights))
    return rows


def _moves(chain: ArrayChain, axis: int, field: Array, anchor: Array) -> tuple[Array, ...]:
    coast, descent, base, scaled = chain.coefficients(axis, field, anchor)
    lowest, highest = chain.problem.lowest_rate[:, axis, None], chain.problem.highest_rate[:, axis, None]
    fastest = jnp.maximum(jnp.abs(coast - lowest * descent), jnp.abs(coast - highest * descent))
    return coast, descent, base, scaled, lowest, highest, jnp.maximum(fastest - base, 0.0)


def _value_change(chain: ArrayChain, value: Array, field: Array, anchor: Array) -> tuple[Array, list[Array]]:
    problem, policy = chain.problem, []
    effort = problem.costs.effort * problem.motion.dt
    total = problem.costs.running * problem.motion.dt * chain.tables.loss
    for axis in chain.axes:
        rise = bend = rough = 0.0
        for offset, of_rise, of_bend, of_rough in _stencil(chain, axis):
            jump = chain.shifted(value, offset) - value
            rise, bend, rough = rise + of_rise * jump, bend + of_bend * jump, rough + of_rough * jump
        coast, descent, base, scaled, lowest, highest, damping = _moves(chain, axis, field, anchor)
        reference, middle, curvature = problem.reference_rate[axis], (lowest + highest) / 2, bend * scaled + effort
        gain = descent * rise / 2 + effort * reference - curvature * middle
        least = jnp.abs(descent * bend) * (_RAMP / (highest - lowest)) + jnp.minimum(curvature, 0.0)
        rate = jnp.clip(middle + gain / jnp.maximum(curvature, least), lowest, highest)
        twice = rise * (coast - rate * descent) + bend * (base + rate**2 * scaled) + effort * (rate - reference) ** 2
        total = total + damping * rough + twice / 2
        policy.append(rate)
    return total, policy


def _mass_change(chain: ArrayChain, mass: Array, policy: list[Array], field: Array, anchor: Array) -> Array:
    total = 0.0
    for axis, rate in enumerate(policy):
        coast, descent, base, scaled, _, _, damping = _moves(chain, axis, field, anchor)
        carried, spread = mass / 2 * (coast - rate * descent), mass / 2 * (base + rate**2 * scaled)
        for offset, of_rise, of_bend, of_rough in _stencil(chain, axis):
            flow = of_rise * carried + of_bend * spread + of_rough * mass * damping
            total = total + (chain.shifted(flow, -offset) - flow)
    return total
