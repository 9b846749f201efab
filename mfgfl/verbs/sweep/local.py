"""Running on this computer's cores."""

import os
import warnings
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from multiprocessing import Pipe

import loky

from mfgfl.results.sweep_runs import Outcome
from mfgfl.verbs.sweep import child
from mfgfl.verbs.sweep.job import EndedRuns, Job, Position, Report
from mfgfl.verbs.sweep.packing import packed
from mfgfl_solvers.runtime.threads import thread_count

# BLAS gets one thread, as on Dask's workers, since a sum that it splits between threads depends on their number.
_SERIAL_BLAS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_REPORT_SECONDS = 0.2


def run_locally(job: Job, positions: list[Position], report: Report, workers: int | None) -> EndedRuns:
    packed_job = packed(job)
    cores = min(loky.cpu_count(), thread_count())
    count = min(workers or cores, len(positions))
    # A pool for each process, since a death breaks a whole pool and would not tell whose run it was.
    processes = [_Process(packed_job, max(1, cores // count)) for _ in range(count)]
    waiting = deque(positions)
    running: dict[Future[Outcome], tuple[_Process, Position]] = {}

    def give_work(process: _Process) -> None:
        if waiting:
            position = waiting.popleft()
            running[process.submit(position)] = process, position

    with ExitStack() as cleanup:
        cleanup.enter_context(warnings.catch_warnings())
        # Runs differ in size, so a worker that loky replaces for having grown is no sign of a leak.
        warnings.filterwarnings("ignore", "A worker ", module="loky")
        for process in processes:
            cleanup.callback(process.stop)
            give_work(process)
        while running:
            report(sum(process.share_done() for process, _ in running.values()))
            for future in wait(running, _REPORT_SECONDS, FIRST_COMPLETED).done:
                process, position = running.pop(future)
                try:
                    outcome = future.result()
                except loky.BrokenProcessPool:
                    outcome = None
                    process.stop()
                yield position, outcome
                give_work(process)


class _Process:
    """A fresh interpreter, which neither inherits the caller's threads nor runs its script again."""

    def __init__(self, packed_job: bytes, threads: int) -> None:
        self._packed_job = packed_job
        self._threads = threads
        self._pool: loky.ProcessPoolExecutor | None = None
        self._received_shares, self._sent_shares = Pipe(duplex=False)
        self._share = 0.0

    def share_done(self) -> float:
        """How much of its current run is done."""
        while self._received_shares.poll():
            self._share = self._received_shares.recv()
        return self._share

    def submit(self, position: Position) -> Future[Outcome]:
        self.share_done()  # Discards the last run's reports.
        self._share = 0.0
        if self._pool:
            try:
                return self._pool.submit(child.run, position, self._threads)
            except loky.BrokenProcessPool:  # It died between two runs.
                self.stop()
        environment = {**_SERIAL_BLAS, "NUMBA_NUM_THREADS": str(self._threads)}
        self._pool = loky.ProcessPoolExecutor(
            1, initializer=child.start, initargs=(os.getpid(), self._packed_job, self._sent_shares), env=environment
        )
        return self._pool.submit(child.run, position, self._threads)

    def stop(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._pool = None
