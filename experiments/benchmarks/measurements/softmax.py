"""FedAvg on the softmax workload on one core."""

from collections.abc import Iterator
from functools import partial

from harness.environments import borrow_packages
from harness.options import Options
from harness.rows import Row, speed_up
from harness.timing import best_seconds
from harness.workloads import softmax_trainer
from peers.softmax_training import flower_runs, jax_runs

_TARGET, _FLOWER_TARGET = 3, 10


def float32(options: Options) -> Iterator[Row]:
    return _compare("float32", options)


def float64(options: Options) -> Iterator[Row]:
    return _compare("float64", options)


def algorithms(options: Options) -> Iterator[Row]:
    names = ("fedavg", "fedavgm", "fedadam", "fedyogi", "fedadagrad", "scaffold", "fednova")
    trainers = [softmax_trainer(options.size(200, 10), "float64", name) for name in names]
    fedavg, *others = best_seconds([partial(trainer.run, 0) for trainer in trainers], options.repeats(4))
    for name, seconds in zip(names[1:], others, strict=True):
        yield speed_up(f"Training by {name}", seconds, "fedavg", fedavg, 0.5)


def _compare(precision: str, options: Options) -> Iterator[Row]:
    borrow_packages("jax")
    rounds = options.size(200, 10)
    trainer = softmax_trainer(rounds, precision)
    rows = trainer.population.federation.train
    runs = [
        lambda: trainer.run(0).server[-1],
        *flower_runs(rows, rounds, precision),
        *jax_runs(rows, rounds, precision)[: options.size(None, 1)],  # Each variant takes seconds to compile.
    ]
    seconds, flower_seconds, *jax_seconds = best_seconds(runs, options.repeats(4))
    ours, flower, jax = (trainer.scorer.risk(run().reshape(1, -1))[0] for run in runs[:3])
    note = (
        f"After {rounds} rounds, each on its own draws, the risks are {ours:.3f}, JAX {jax:.3f}, Flower {flower:.3f}."
    )
    yield speed_up(f"Training, {precision}", seconds, "jax.jit", min(jax_seconds), _TARGET, note)
    yield speed_up(f"Training, {precision}", seconds, "Flower with NumPy", flower_seconds, _FLOWER_TARGET)
