"""Training's speed beside its peers, on two threads, and on ten times the clients.

The peers need `pip install jax flwr`. Pinning to one core needs Linux.
"""

import argparse
import functools
import os
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from mfgfl import Game, load_game
from mfgfl.data.federation import Rows
from mfgfl.data.loading import load_federation
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.threads import thread_count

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


def best_seconds(works: list[Callable[[], object]], repeats: int) -> np.ndarray:
    """After a call to compile, they take turns, so that a busy spell slows all alike."""
    for work in works:
        work()
    return np.min([[timeit.timeit(work, number=1) for work in works] for _ in range(repeats)], axis=0)


def softmax_trainer(rounds: int, precision: str) -> Trainer:
    training = {"rounds": rounds, "local_steps": LOCAL_STEPS, "batch": BATCH, "step": STEP, "fraction": SEATS / 30}
    game = load_game("synthetic", {"data.test": None, "training": training | {"precision": precision}})
    return Trainer(game, load_federation(game.data))


def compare_with_peers(rounds: int, precision: str, repeats: int) -> None:
    trainer = softmax_trainer(rounds, precision)
    rows = trainer.population.federation.train
    contenders = {
        "mfgfl": [lambda: trainer.run(0, threads=0).server[-1]],
        "jax.jit": jax_runs(rows, rounds, precision),
        "Flower with NumPy": flower_runs(rows, rounds, precision),
    }
    names = np.array([name for name, runs in contenders.items() for _ in runs])
    seconds = best_seconds([run for runs in contenders.values() for run in runs], repeats)
    for name, runs in contenders.items():
        best, risk = seconds[names == name].min(), trainer.scorer.risk(runs[0]().reshape(1, -1))[0]
        speed = rounds * SEATS * LOCAL_STEPS / best / 1e3
        print(f"| {precision} | {name} | {speed:,.0f} | {best / seconds[0]:.1f} | {risk:.3f} |")


def compare_threads(rounds: int, repeats: int) -> None:
    trainer = softmax_trainer(rounds, "float64")
    runs = [functools.partial(trainer.run, 0, threads=threads) for threads in (1, 2)]
    one, two = best_seconds(runs, repeats)
    same = np.array_equal(runs[0]().server, runs[1]().server)
    print(f"\nTwo threads against one: {one / two:.2f} times, with {'identical' if same else 'DIFFERENT'} results.")
    (scoring,) = best_seconds([functools.partial(trainer.scorer.history, runs[0]().server, lambda _: None)], 1)
    print(
        f"Scoring every round on all rows, on {thread_count()} threads, takes {scoring / two:.1f} times the training."
    )


def scale_clients(file: Path, rounds: int, repeats: int) -> None:
    table, figures = pd.read_csv(file), []
    print("\n| Chem97's clients | Loading, s | Training and scoring, s | Peak memory of both, MB |\n|---|---|---|---|")
    for copies in (1, 10):
        rows = pd.concat([table.assign(school=table.school + 10_000 * copy) for copy in range(copies)])
        data = {"table": rows, "client": "school", "target": "score", "features": ["gcsescore", "gender", "age"]}
        game = Game(data=data, training={"rounds": rounds})
        started = time.perf_counter()
        federation = load_federation(game.data)
        loading = time.perf_counter() - started

        def work(game: Game = game, federation=federation) -> None:
            trainer = Trainer(game, federation)
            trainer.scorer.history(trainer.run(0).server, lambda _: None)

        (seconds,) = best_seconds([work], repeats)
        tracemalloc.start()
        work(game, load_federation(game.data))
        figures.append([loading, seconds, tracemalloc.get_traced_memory()[1] / 1e6])
        tracemalloc.stop()
        print(f"| {len(federation.clients):,} |", " | ".join(f"{value:.3g}" for value in figures[-1]), "|")
    print("| Ratio |", " | ".join(f"{ratio:.1f}" for ratio in np.divide(figures[1], figures[0])), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[3] / "shared" / "data")
    chosen, cores = parser.parse_args(), os.sched_getaffinity(0)
    compare_threads(4 * chosen.rounds, chosen.repeats)
    if (chosen.data / "chem97.csv").is_file():
        scale_clients(chosen.data / "chem97.csv", max(1, chosen.rounds // 25), chosen.repeats)
    else:
        print(f"\nThe scaling in clients is left out: there is no chem97.csv in {chosen.data}.")
    os.sched_setaffinity(0, {min(cores)})  # JAX starts its threads after this, and they inherit it.
    print(
        "\n| Precision | On one core | 1,000 steps a second | Time over mfgfl's | Final risk |\n|---|---|---|---|---|"
    )
    for precision in ("float32", "float64"):
        compare_with_peers(chosen.rounds, precision, chosen.repeats)


if __name__ == "__main__":
    main()
