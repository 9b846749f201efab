import errno
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from mfgfl_solvers.runtime.jit import kernel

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


def test_a_changed_constant_of_a_third_file_is_noticed(two_files):
    (two_files / "callee.py").write_text("from constants import LIMIT\n" + CALLEE.format("LIMIT"))
    for limit in ("1", "22"):
        (two_files / "constants.py").write_text(f"LIMIT = {limit}\n")
        assert run_caller(two_files) == [limit, "0"]


def test_a_generic_cache_is_not_used_with_registers_of_another_width(two_files):
    processor = (
        "from llvmlite import binding\nfeatures = binding.get_host_cpu_features()\n"
        "import os\nfeatures['avx512f'] = os.environ['WIDE'] == '1'\nbinding.get_host_cpu_features = lambda: features\n"
    )
    (two_files / "callee.py").write_text(
        "from mfgfl_solvers.runtime.simd.packs import PACK_SIZE\n" + CALLEE.format("PACK_SIZE")
    )
    (two_files / "caller.py").write_text(processor + CALLER)
    runs = [run_caller(two_files, NUMBA_CPU_NAME="generic", WIDE=wide) for wide in "101"]
    assert runs == [["16", "0"], ["8", "0"], ["16", "1"]]  # Two registers of doubles.


def test_kernels_count_no_references():
    """Numba's private option `_nrt` switches off the runtime that counts them, and that owns new arrays."""

    def first_row(matrix):
        return matrix[0]

    assert numba.njit(first_row)(np.ones((2, 2))).shape == (2,)
    with pytest.raises(Exception, match="Only accept returning of array passed"):
        kernel()(first_row)(np.ones((2, 2)))


def test_constants_do_not_have_a_callee_compiled_again():
    @kernel()
    def double(value):
        return 2 * value

    @kernel()
    def total(value):
        return double(1) + double(2) + double(value)

    assert total(4) == 14
    assert len(double.signatures) == 1


def test_a_kernel_runs_when_the_disk_fills_under_its_cache(monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", fail)

    @kernel()
    def triple(value):
        return 3 * value

    assert triple(2) == 6
