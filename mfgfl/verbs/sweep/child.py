"""The life of a local worker process. It imports little, so that it is tied to its parent at once."""

import os
import signal
import threading
import time
from typing import Any

import psutil

_PARENT_CHECK_SECONDS = 0.2
_packed_job = b""
_shares: Any = None


def start(parent: int, packed_job: bytes, shares: Any) -> None:
    """Set all of a worker's state. loky replaces a process that has grown, and calls only this in the new one."""
    global _packed_job, _shares
    _packed_job = packed_job
    _shares = shares
    # Ctrl-C reaches every process of the terminal, and is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def run(position: tuple[int, ...], threads: int) -> Any:
    from mfgfl.verbs.sweep.worker import run_one

    return run_one(_packed_job, position, threads, _shares.send)


def _end_with(parent: int) -> None:
    while (current := psutil.Process().parent()) and current.pid == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)
