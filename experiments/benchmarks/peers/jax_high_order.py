"""A sweep of the high-order scheme in one `jax.jit`. Each step of its scans takes the four Runge-Kutta stages."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde.high_order import FIRST, RADIUS, RAMP, SECOND, SIXTH
from peers.chain import Array, ArrayChain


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
    """Each neighbour's offset, and its weights by node in the first, second and sixth differences."""
    lattice = chain.problem.lattice
    place, last = np.arange(lattice.size) // lattice.strides[axis] % lattice.shape[axis], lattice.shape[axis] - 1
    is_inner, rows = (place >= RADIUS) & (place <= last - RADIUS), []
    for far in range(RADIUS):
        for side, exists in ((1, place < last), (-1, place > 0)):
            pairs = (side * FIRST[far], side / 2), (SECOND[far], 1.0), (SIXTH[far], 0.5)
            weights = (np.where(is_inner, wide, narrow * (far == 0) * exists) for wide, narrow in pairs)
            rows.append((side * (far + 1) * int(lattice.strides[axis]), *weights))
    return rows


def _moves(chain: ArrayChain, axis: int, field: Array, anchor: Array) -> tuple[Array, ...]:
    uncontrolled_drift, gradient, noise_variance, gradient_variance = chain.coefficients(axis, field, anchor)
    lowest, highest = chain.problem.lowest_rate[:, axis, None], chain.problem.highest_rate[:, axis, None]
    fastest = jnp.maximum(
        jnp.abs(uncontrolled_drift - lowest * gradient), jnp.abs(uncontrolled_drift - highest * gradient)
    )
    return (
        uncontrolled_drift,
        gradient,
        noise_variance,
        gradient_variance,
        lowest,
        highest,
        jnp.maximum(fastest - noise_variance, 0.0),
    )


def _value_change(chain: ArrayChain, value: Array, field: Array, anchor: Array) -> tuple[Array, list[Array]]:
    problem, policy = chain.problem, []
    effort = problem.costs.effort * problem.motion.dt
    total = problem.costs.running * problem.motion.dt * chain.tables.loss
    for axis in chain.axes:
        first = second = sixth = 0.0
        for offset, of_first, of_second, of_sixth in _stencil(chain, axis):
            jump = chain.shifted(value, offset) - value
            first = first + of_first * jump
            second = second + of_second * jump
            sixth = sixth + of_sixth * jump
        uncontrolled_drift, gradient, noise_variance, gradient_variance, lowest, highest, damping = _moves(
            chain, axis, field, anchor
        )
        reference = problem.reference_rate[axis]
        middle = (lowest + highest) / 2
        curvature = second * gradient_variance + effort
        gain = gradient * first + effort * reference - curvature * middle
        least = jnp.abs(gradient * second) * (RAMP / (highest - lowest)) + jnp.minimum(curvature, 0.0)
        rate = jnp.clip(middle + gain / jnp.maximum(curvature, least), lowest, highest)
        second_order = second * (noise_variance + rate**2 * gradient_variance) + effort * (rate - reference) ** 2
        total = total + damping * sixth + first * (uncontrolled_drift - rate * gradient) + second_order / 2
        policy.append(rate)
    return total, policy


def _mass_change(chain: ArrayChain, mass: Array, policy: list[Array], field: Array, anchor: Array) -> Array:
    total = 0.0
    for axis, rate in enumerate(policy):
        uncontrolled_drift, gradient, noise_variance, gradient_variance, _, _, damping = _moves(
            chain, axis, field, anchor
        )
        carried = mass * (uncontrolled_drift - rate * gradient)
        diffused = mass / 2 * (noise_variance + rate**2 * gradient_variance)
        for offset, of_first, of_second, of_sixth in _stencil(chain, axis):
            flow = of_first * carried + of_second * diffused + of_sixth * mass * damping
            total = total + (chain.shifted(flow, -offset) - flow)
    return total
