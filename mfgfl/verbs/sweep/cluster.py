"""Running on a Dask cluster, whose workers share no disk with the caller."""

import asyncio
import functools
import queue
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import distributed
from distributed.utils import LoopRunner
from distributed.versions import get_versions

from mfgfl.errors import InputError
from mfgfl.results.sweep_runs import Outcome
from mfgfl.verbs.sweep.job import EndedRuns, Job, Position, Report
from mfgfl.verbs.sweep.packing import packed
from mfgfl.verbs.sweep.worker import run_one

# These decide the numbers, or whether a game can be read at the other end.
_SAME_EVERYWHERE = ["mfgfl", "numba", "numpy", "pandas", "pydantic", "scipy"]
_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 60


def run_on_cluster(job: Job, positions: list[Position], report: Report, address: str) -> EndedRuns:
    """A cluster tells nothing of a run before its end, so `report` is not called."""
    packed_job = packed(job)
    with _connected(address) as client:
        versions = client.get_versions(packages=_SAME_EVERYWHERE)
        for name, theirs in {"scheduler": versions["scheduler"], **versions["workers"]}.items():
            _require_same(_own_versions(), _relevant(theirs), name)
        # A task, not scattered data: the scheduler keeps it for workers that join or restart.
        sent = client.submit(bytes, packed_job, pure=False)
        futures = client.map(_run, positions, packed_job=sent, versions=_own_versions(), pure=False)
        position_of = dict(zip(futures, positions, strict=True))
        for future in _as_ended(client, futures, address):
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                outcome = None
            except ImportError as error:
                raise InputError(f"A Dask worker cannot run mfgfl: {error}.") from None
            yield position_of[future], outcome


def _run(position: Position, packed_job: bytes, versions: dict[str, Any]) -> Outcome:
    worker = distributed.get_worker()
    _require_same(versions, _own_versions(), worker.address)  # It may have joined after the caller's check.
    return run_one(packed_job, position, worker.state.nthreads)


@contextmanager
def _connected(address: str) -> Iterator[distributed.Client]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            LoopRunner().run_sync(_require_scheduler, address)
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            reason = str(error).rstrip(".") or f"no answer within {_CONNECT_SECONDS:g} seconds"
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {reason}.") from None
        try:
            yield client
        except (OSError, CancelledError) as error:
            raise InputError(f"Lost the Dask scheduler at {address}: {str(error).rstrip('.')}.") from None
        finally:
            client.close()


async def _require_scheduler(address: str) -> None:
    """Ask who is there. Despite its timeout, a Client waits for ever on a port that accepts and stays silent."""
    security = distributed.Security().get_connection_args("client")
    async with distributed.rpc(address, connection_args=security) as peer:
        identity = await asyncio.wait_for(peer.identity(), _CONNECT_SECONDS)
    if identity["type"] != "Scheduler":
        raise ValueError(f"that is a {identity['type'].lower()}")


def _as_ended(client: distributed.Client, futures: list[Any], address: str) -> Iterator[Any]:
    """The futures as they end. Dask's own `as_completed` would wait for ever on a cluster with no workers left."""
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    remaining = len(futures)
    last_had_workers = time.monotonic()
    while remaining:
        try:
            future = ended.get(timeout=1)
        except queue.Empty:
            if client.status != "running":
                raise ConnectionError("the connection closed") from None
            if client.nthreads():
                last_had_workers = time.monotonic()
            elif time.monotonic() - last_had_workers > _WORKERLESS_SECONDS:
                raise InputError(f"The Dask scheduler at {address} has had no workers for a minute.") from None
        else:
            remaining -= 1
            last_had_workers = time.monotonic()
            yield future


@functools.cache
def _own_versions() -> dict[str, Any]:
    return _relevant(get_versions(packages=_SAME_EVERYWHERE))


def _relevant(versions: dict[str, Any]) -> dict[str, Any]:
    packages = versions["packages"]
    python = ".".join(packages["python"].split(".")[:2])
    return {"Python": python, **{name: packages.get(name) for name in (*_SAME_EVERYWHERE, "distributed")}}


def _require_same(ours: dict[str, Any], theirs: dict[str, Any], name: str) -> None:
    differences = [
        f"{package} is {theirs[package] or 'missing'} there and {version} here"
        for package, version in ours.items()
        # Only a game that holds a DataFrame needs pandas.
        if theirs[package] != version and (package != "pandas" or (version and theirs[package]))
    ]
    if differences:
        who = "The Dask scheduler" if name == "scheduler" else f"The Dask worker {name}"
        raise InputError(f"{who} differs from this computer: {'; '.join(differences)}. Install the same versions.")
