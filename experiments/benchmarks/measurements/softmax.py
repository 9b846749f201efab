"""FedAvg on the softmax workload on one core."""

from collections.abc import Iterator
from functools import partial

from llvmlite.binding import get_host_cpu_features

from harness.environments import borrow_packages
from harness.options import Options
from harness.rows import Row, Skipped, speed_up
from harness.timing import best_seconds
from harness.workloads import softmax_trainer
from mfgfl_solvers.runtime.jit import REGISTER_BITS
from peers.softmax_training import flower_runs, jax_runs

_TARGET = 2.5
_FLOWER_TARGET = 10
_PRECISIONS = ("float32", "float64")


def avx2(options: Options) -> Iterator[Row]:
    """The catalogue holds both Numba and XLA to AVX2 in this process."""
    if not get_host_cpu_features().get("avx2"):
        raise Skipped("This processor has no AVX2.")
    for precision in _PRECISIONS:
        yield from _compare("AVX2", precision, _TARGET, options)


def widest(options: Options) -> Iterator[Row]:
    if REGISTER_BITS < 512 and get_host_cpu_features().get("avx2"):
        raise Skipped("The widest registers here are those of softmax.avx2.")
    for precision in _PRECISIONS:
        yield from _compare("the widest registers", precision, None, options)


def algorithms(options: Options) -> Iterator[Row]:
    names = ("fedavg", "fedavgm", "fedadam", "fedyogi", "fedadagrad", "scaffold", "fednova")
    trainers = [softmax_trainer(options.size(200, 10), "float64", name) for name in names]
    fedavg, *others = best_seconds([partial(trainer.run, 0) for trainer in trainers], options.repeats(4))
    for name, seconds in zip(names[1:], others, strict=True):
        yield speed_up(f"Training by {name}", seconds, "fedavg", fedavg)


def _compare(registers: str, precision: str, target: float | None, options: Options) -> Iterator[Row]:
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
    work = f"Training, {precision}, {registers}"
    yield speed_up(work, seconds, "jax.jit", min(jax_seconds), target, note)
    yield speed_up(work, seconds, "Flower with NumPy", flower_seconds, _FLOWER_TARGET)
