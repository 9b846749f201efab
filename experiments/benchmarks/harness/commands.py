"""The wall time and peak memory of a whole `mfgfl` command."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from harness.options import BENCHMARKS, REPOSITORY
from harness.rows import Skipped

FIRST_RELEASE, LATEST_RELEASE = "401adbe", "3199097"
_MOST_SECONDS = 600
_FELL_SHORT = 3
_TIMED_OUT = 124


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int


def set_keys(settings: Mapping[str, object]) -> list[str]:
    return [f"--set={key}={value}" for key, value in settings.items()]


def run_warm(*arguments: str | Path, source: Path | None = None, may_fall_short: bool = False) -> Usage:
    """A run that had to compile is done again. `source` is a checkout to run in place of this one."""
    usage, output = _run(arguments, {"NUMBA_DEBUG_CACHE": "1"}, source, may_fall_short)
    return _run(arguments, {}, source, may_fall_short)[0] if "[cache] data saved" in output else usage


def run_cold(*arguments: str | Path, source: Path | None = None) -> Usage:
    with tempfile.TemporaryDirectory() as empty:
        return _run(arguments, {"NUMBA_CACHE_DIR": empty}, source)[0]


def release(commit: str) -> Path:
    """Unpacked from the repository's history."""
    folder = BENCHMARKS / ".venv" / commit
    if not folder.is_dir():
        archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True)
        if archive.returncode:
            raise Skipped(f"This checkout has no commit {commit}.")
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def _run(
    arguments: tuple[str | Path, ...], variables: dict[str, str], source: Path | None, may_fall_short: bool = False
) -> tuple[Usage, str]:
    command = ["timeout", "--foreground", str(_MOST_SECONDS), sys.executable, "-m", "mfgfl", *arguments]
    variables = variables | ({"PYTHONPATH": f"{source}:{source / 'solvers'}"} if source else {})
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process:
            output = process.stdout.read()
            _, status, resources = os.wait4(process.pid, 0)
        usage = Usage(time.perf_counter() - started, 1024 * resources.ru_maxrss)
        code = os.waitstatus_to_exitcode(status)
        if code and not (may_fall_short and code == _FELL_SHORT):
            errors.seek(0)
            reason = f"It was stopped after {_MOST_SECONDS} s." if code == _TIMED_OUT else errors.read()[-400:]
            raise RuntimeError(f"mfgfl {arguments[0]} ended with status {code}. {reason}")
    return usage, output
