"""Every benchmark, and running one in a process of its own."""

import importlib
import logging
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from harness.options import Options
from harness.rows import Outcome, Row, Skipped

# FILE.FUNCTION in measurements/, and the cores that it and its peers may use.
_CORES = {
    "libraries.peer_game": 1,
    "libraries.entropy_game": 1,
    "sweep.one_weight": 1,
    "sweep.two_weights": 1,
    "sweep.high_order": 1,
    "accuracy.smooth": 1,
    "curves.error_against_time": 1,
    "requests.two_weights": 1,
    "separable.three_weights": 2,
    "separable.hundred_weights": 2,
    "separable.tenfold": 1,
    "requests.three_weights_tilted": 2,
    "requests.entropy": 1,
    "requests.crowd": 1,
    "requests.wide_box": 1,
    "forecast.against_runs": 1,
    "forecast.chem97": 2,
    "forecast.tenfold": 1,
    "wide_table.train": 2,
    "wide_table.forecast": 2,
    "plans.joint": 2,
    "plans.on_scaffold": 2,
    "plans.tenfold": 2,
    "plans.fleet": 2,
    "tuning.small_tables": 1,
    "tuning.insteval": 1,
    "tuning.digits": 1,
    "tuning.private": 1,
    "tuning.commands": 2,
    "threads.one_type": 2,
    "threads.four_types": 2,
    "threads.particles": 2,
    "threads.training": 2,
    "particles.against_numpy": 1,
    "softmax.avx2": 1,
    "softmax.widest": 1,
    "softmax.algorithms": 1,
    "memory.two_weights": 2,
    "memory.three_weights": 2,
    "reading.million_rows": 2,
    "reading.estimates": 2,
    "scaling.types": 1,
    "scaling.particles": 1,
    "scaling.clients": 1,
    "scaling.chem97": 1,
    "scaling.horizon": 1,
    "startup.help_text": 2,
    "startup.warm_solve": 2,
    "startup.first_run": 2,
    "compare.heart_continuous": 2,
    "compare.heart_rounds": 2,
    "compare.radon": 2,
    "compare.chem97": 2,
    "schedule.heart": 2,
    "schedule.heart_fault": 2,
    "schedule.chem97": 2,
    "schedule.synthetic": 2,
    "schedule_scaling.clients": 1,
    "schedule_scaling.rounds": 1,
}
NAMES = tuple(_CORES)
_THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Compilers read these on import. x86-64-v3 is the level of processors that have AVX2 and nothing later.
_COMPILER_SETTINGS = {
    "softmax.avx2": {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "", "XLA_FLAGS": "--xla_cpu_max_isa=AVX2"},
}


def measure(name: str, options: Options) -> Outcome:
    print(f"Measuring {name}", file=sys.stderr)
    # Libraries size their thread pools on import, so each benchmark needs a fresh interpreter.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_measure_here, name, options).result()
        except BrokenProcessPool:
            return Outcome(name, [], "failed", "Its process was killed.")


def _measure_here(name: str, options: Options) -> Outcome:
    _keep_to_cores(_CORES[name], pinned=not options.quick)
    os.environ.update(MFGFL_PROGRESS="0", FLWR_TELEMETRY_ENABLED="0", JAX_PLATFORMS="cpu", MPLBACKEND="agg")
    os.environ.update(_COMPILER_SETTINGS.get(name, {}))
    logging.getLogger("mfgfl").setLevel(logging.ERROR)  # Coarse grids are meant here.
    file, _, function = name.partition(".")
    rows: list[Row] = []
    try:
        rows.extend(getattr(importlib.import_module(f"measurements.{file}"), function)(options))
    except Skipped as reason:
        return Outcome(name, rows, "skipped", str(reason))
    except Exception as error:
        traceback.print_exc()
        return Outcome(name, rows, "failed", " ".join(f"{type(error).__name__}: {error}".split()))
    return Outcome(name, rows)


def _keep_to_cores(count: int, pinned: bool) -> None:
    """Child processes inherit both settings."""
    cores = sorted(os.sched_getaffinity(0))[-count:]
    if pinned:
        os.sched_setaffinity(0, cores)
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(len(cores))))
