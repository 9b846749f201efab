import multiprocessing
import os
import subprocess
import sys
import warnings

import pytest

from mfgfl_solvers.pde.pace import Pace

IMPORT = "from mfgfl_solvers.runtime.jit import kernel\n"
CALLEE = IMPORT + "@kernel()\ndef inner(): return {}\n"
CALLER = IMPORT + "from callee import inner\n@kernel()\ndef outer(): return inner()\n"


def run_caller(folder, **environment):
    script = "from caller import outer; print(outer(), sum(outer.stats.cache_hits.values()))"
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | environment
    return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=folder, env=environment, text=True).split()


@pytest.fixture
def two_files(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    return tmp_path


def test_the_cache_is_used_until_a_callee_in_another_file_changes(two_files):
    assert [run_caller(two_files) for _ in range(2)] == [["1", "0"], ["1", "1"]]
    (two_files / "callee.py").write_text(CALLEE.format(2))
    assert run_caller(two_files) == ["2", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep the user's cache elsewhere")
def test_kernels_run_with_nowhere_to_cache(two_files):
    # A file in the folder's place stops even an administrator.
    blocked = two_files / "__pycache__"
    blocked.touch()
    assert run_caller(two_files, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["1", "0"]


def uses_threads():
    pace = Pace(2)
    for _ in range(2):
        with pace.timing("work", 1) as threaded:
            pass
    return threaded


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_stays_out_of_numbas_thread_pool():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(uses_threads()))
        child.start()
    child.join()
    assert (uses_threads(), child.exitcode) == (True, 0)
