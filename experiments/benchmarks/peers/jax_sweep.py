"""A whole sweep in one `jax.jit`, with `scan`. It stores the whole policy, in memory that it keeps between calls."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats
from peers.chain import ArrayChain, Shifted, Tables, tables_of
from peers.jax_high_order import high_order_sweep

jax.config.update("jax_enable_x64", True)

Policy = list[jax.Array]
"""(step, type, node) for each weight."""


def _joined(values: jax.Array, offset: int) -> jax.Array:
    zeros = jnp.zeros((len(values), abs(offset)))
    return jnp.concatenate([values[:, offset:], zeros] if offset > 0 else [zeros, values[:, :offset]], axis=1)


def _fenced(values: jax.Array, offset: int) -> jax.Array:
    return _joined(jax.lax.optimization_barrier(values), offset)


def _rolled(values: jax.Array, offset: int) -> jax.Array:
    return jnp.roll(values, -offset, axis=1)


# Left alone, XLA fuses a whole stage into each neighbour that reads it, and so computes it several times.
_WIDE = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_enable_fast_min_max": True}
PLAIN = "slices and default options"
_ARRANGEMENTS: dict[str, tuple[Shifted, dict[str, Any]]] = {
    PLAIN: (_joined, {}),
    "barriers between stages": (_fenced, _WIDE | {"xla_disable_hlo_passes": "cse_barrier_expander"}),
    "the older fusion emitters": (_joined, _WIDE | {"xla_cpu_use_fusion_emitters": False}),
    "`roll`": (_rolled, _WIDE),
}


def jax_sweeps(problem: GridProblem, field: Floats) -> dict[str, Callable[[], Floats]]:
    """Each arrangement that might be the fastest, by its description."""
    tables, given = jax.device_put((tables_of(problem), field))
    policy = [jnp.zeros((problem.motion.steps, *tables.loss.shape)) for _ in tables.position]

    def arranged(shifted: Shifted, options: dict[str, Any]) -> Callable[[], Floats]:
        def sweep(tables: Tables, field: jax.Array, policy: Policy) -> tuple[jax.Array, Policy]:
            return (_sweep if problem.scheme.stages == 1 else high_order_sweep)(
                ArrayChain(problem, tables, jnp, shifted), field, policy
            )

        compiled = jax.jit(sweep, donate_argnums=2, compiler_options=options)

        def run() -> Floats:
            produced, policy[:] = compiled(tables, given, policy)
            return np.asarray(produced)

        return run

    return {name: arranged(*arrangement) for name, arrangement in _ARRANGEMENTS.items()}


def _sweep(chain: ArrayChain, field: jax.Array, policy: Policy) -> tuple[jax.Array, Policy]:
    def backward(later: tuple[jax.Array, Policy], step: jax.Array) -> tuple[tuple[jax.Array, Policy], None]:
        value, rates = chain.backward(later[0], field[step], field[0, SERVER])
        stored = [
            jax.lax.dynamic_update_index_in_dim(old, new, step, 0) for old, new in zip(later[1], rates, strict=True)
        ]
        return (value, stored), None

    def forward(earlier: tuple[jax.Array, jax.Array], rates: Policy) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        mass = chain.forward(earlier[0], rates, earlier[1], start[SERVER])
        produced = chain.field_of(mass)
        return (mass, produced), produced

    steps, start = jnp.arange(len(field) - 1), chain.field_of(chain.tables.start_mass)
    (_, policy), _ = jax.lax.scan(backward, (chain.terminal_value(), policy), steps, reverse=True)
    _, produced = jax.lax.scan(forward, (chain.tables.start_mass, start), policy)
    return jnp.concatenate([start[None], produced]), policy
