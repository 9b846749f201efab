"""FedAvg on the softmax workload, in JAX and with Flower."""

import functools
import os
from collections.abc import Callable

import numpy as np

from mfgfl.data.federation import Rows

SEATS, LOCAL_STEPS, BATCH, STEP, CLASSES = 10, 20, 10, 0.01, 10
Run = Callable[[], np.ndarray]
"""Trains, and returns the server's final weights."""


def jax_runs(rows: Rows, rounds: int, precision: str) -> list[Run]:
    """A whole run in one `jax.jit`, in each arrangement that might be its fastest."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", precision == "float64")
    features = jnp.asarray(rows.features, precision)
    labels = jnp.asarray(np.eye(CLASSES)[rows.targets.astype(int)], precision)
    starts, sizes = jnp.asarray(rows.starts[:-1], jnp.int32), jnp.asarray(rows.sizes, jnp.int32)

    @functools.partial(jax.jit, static_argnames=("side_by_side", "unroll"))
    def whole_run(key, features, labels, side_by_side, unroll):
        def local_step(weights, batch):
            x, y = features[batch], labels[batch]
            return weights - (STEP / BATCH) * x.T @ (jax.nn.softmax(x @ weights) - y), None

        def one_round(server, drawn):
            def client(batches):
                return jax.lax.scan(local_step, server, batches, unroll=unroll)[0]

            members, batches = drawn
            models = jax.vmap(client)(batches) if side_by_side else jax.lax.map(client, batches)
            shares = sizes[members].astype(precision)
            return jnp.tensordot(shares / shares.sum(), models, 1), None

        cohort_key, batch_key = jax.random.split(key)
        members = jnp.argsort(jax.random.uniform(cohort_key, (rounds, sizes.size)))[:, :SEATS]
        places = jax.random.uniform(batch_key, (rounds, SEATS, LOCAL_STEPS, BATCH), jnp.float32)
        batches = starts[members][..., None, None] + (places * sizes[members][..., None, None]).astype(jnp.int32)
        return jax.lax.scan(one_round, jnp.zeros((features.shape[1], CLASSES), precision), (members, batches))[0]

    def run(side_by_side: bool, unroll: int) -> np.ndarray:
        return np.asarray(whole_run(jax.random.key(0), features, labels, side_by_side, unroll))

    return [functools.partial(run, side_by_side, unroll) for side_by_side in (True, False) for unroll in (1, 4)]


def flower_runs(rows: Rows, rounds: int, precision: str) -> list[Run]:
    """Flower's aggregation of NumPy clients, with none of its server, transport or serialisation."""
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    from flwr.server.strategy.aggregate import aggregate

    features, labels = rows.features.astype(precision), np.eye(CLASSES, dtype=precision)[rows.targets.astype(int)]
    sizes = rows.sizes.tolist()

    def run() -> np.ndarray:
        random, server = np.random.default_rng(0), np.zeros((features.shape[1], CLASSES), precision)
        for _ in range(rounds):
            results = []
            for client in random.choice(len(sizes), SEATS, replace=False):
                batches = random.integers(rows.starts[client], rows.starts[client + 1], (LOCAL_STEPS, BATCH))
                weights = server.copy()
                for x, y in zip(features[batches], labels[batches], strict=True):
                    logits = x @ weights
                    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
                    weights -= x.T @ ((powers / powers.sum(axis=1, keepdims=True) - y) * (STEP / BATCH))
                results.append(([weights], sizes[client]))
            (server,) = aggregate(results)
        return server

    return [run]
