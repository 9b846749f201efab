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


@pytest.mark.parametrize(
    ("settings", "doubles"),
    [
        ({}, "16"),
        ({"NUMBA_CPU_NAME": "generic"}, "8"),
        ({"NUMBA_CPU_FEATURES": "+avx2,-avx512f"}, "8"),
        ({"NUMBA_CPU_FEATURES": "+avx2,+avx512f"}, "16"),
    ],
)
def test_a_pack_is_two_of_the_registers_that_numba_compiles_for(settings, doubles):
    script = (
        "from llvmlite import binding\n"
        "features = binding.get_host_cpu_features()\n"
        "features['avx512f'] = True\n"
        "binding.get_host_cpu_features = lambda: features\n"
        "from mfgfl_solvers.runtime.simd.packs import PACK_SIZE\n"
        "print(PACK_SIZE)"
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_CPU")} | settings
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == doubles


def test_a_cache_is_not_used_with_other_features_of_the_processor(two_files):
    runs = [run_caller(two_files, NUMBA_CPU_FEATURES=features) for features in ("", "-avx512f", "")]
    assert runs == [["1", "0"], ["1", "0"], ["1", "1"]]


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
    assert len(double.for_kernels.signatures) == 1


def test_a_kernel_runs_when_the_disk_fills_under_its_cache(monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", fail)

    @kernel()
    def triple(value):
        return 3 * value

    assert triple(2) == 6


def test_a_module_of_kernels_is_an_argument_whose_changes_the_cache_sees(tmp_path):
    (tmp_path / "schemes").mkdir()
    (tmp_path / "schemes" / "__init__.py").touch()
    (tmp_path / "schemes" / "one.py").write_text(CALLEE.format(1))
    (tmp_path / "schemes" / "two.py").write_text(CALLEE.format(2))
    (tmp_path / "schemes" / "driver.py").write_text(
        IMPORT + "from mfgfl_solvers.runtime.jit import allow_as_arguments\nfrom schemes import one, two\n"
        "allow_as_arguments(one, two)\n@kernel()\ndef run(scheme): return scheme.inner()\n"
    )
    (tmp_path / "caller.py").write_text(
        "from schemes.driver import one, run, two\ndef outer():\n"
        "    total = 10 * run(one) + run(two)\n    outer.stats = run.stats\n    return total\n"
    )
    assert [run_caller(tmp_path) for _ in range(2)] == [["12", "0"], ["12", "2"]]
    (tmp_path / "schemes" / "two.py").write_text(CALLEE.format(3))
    assert run_caller(tmp_path) == ["13", "0"]
