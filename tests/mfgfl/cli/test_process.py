"""Closed pipes, full disks, limits and signals lose no work and end in plain words."""

import errno
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import mfgfl
from mfgfl import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, ulimit and POSIX signals")

# One step of 0.1 on ½ (w − 3)² from 0 ends at 0.3.
GAME = """
[[client]]
loss = { kind = "quadratic", center = 3.0 }
[training]
rounds = 1
local_steps = 1
step = 0.1
"""
MAIN = "import sys\nfrom mfgfl.cli.app import main\nmain(sys.argv[1:])"
TRAIN = ("train", "game.toml", "-o", "r.h5")


@pytest.fixture(autouse=True)
def _game(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("game.toml").write_text(GAME)


def run(*arguments, before="", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, "-c", f"{before}\n{MAIN}", *arguments], text=True, check=False, **options)


def final_weight(path):
    return mfgfl.load(path).final_server[0]


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_readers_that_left_cost_no_file(closed_pipe):
    assert run(*TRAIN, "--plot", "r.svg", stdout=closed_pipe, stderr=closed_pipe).returncode == 0
    assert final_weight("r.h5") == pytest.approx(0.3)
    assert "<svg" in Path("r.svg").read_text()


def test_a_closed_pipe_keeps_the_status_of_the_work(closed_pipe):
    process = run(*TRAIN, "--set", "training.step=1e9", stdout=closed_pipe)
    assert process.returncode == 3
    assert mfgfl.load("r.h5").diverged


def test_without_standard_error_the_json_stays_clean():
    process = run(*TRAIN, "--json", preexec_fn=lambda: os.close(2))
    assert json.loads(process.stdout)["final_server"] == pytest.approx([0.3])


@pytest.mark.parametrize("arguments", [TRAIN, ("examples", "--json"), ("--help",)])
def test_a_full_standard_output_is_a_plain_error(arguments):
    with Path("/dev/full").open("w") as full:
        process = run(*arguments, stdout=full)
    assert process.returncode == 2
    assert process.stderr.endswith("Error: Cannot write to standard output: No space left on device.\n")
    assert arguments != TRAIN or final_weight("r.h5") == pytest.approx(0.3)


def test_the_result_is_saved_before_its_report_can_fail(cli, monkeypatch):
    monkeypatch.setattr(mfgfl.TrainingRun, "report", lambda run: bytearray(2**62))
    outcome = cli(*TRAIN)
    assert outcome.status == 2
    assert "The memory ran out" in outcome.err
    assert final_weight("r.h5") == pytest.approx(0.3)


def test_a_result_too_large_to_save_is_still_printed(cli, monkeypatch):
    monkeypatch.setattr(mfgfl.TrainingRun, "write_groups", lambda run, file: bytearray(2**62))
    outcome = cli(*TRAIN, "--json")
    assert (outcome.status, Path("r.h5").exists()) == (2, False)
    assert outcome.json["final_server"] == pytest.approx([0.3])


def test_a_result_that_cannot_be_saved_is_printed_and_kept_elsewhere(cli, monkeypatch, tmp_path):
    def fill_once(descriptor):
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_once)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("r.h5").write_text("precious")
    outcome = cli(*TRAIN, "--json")
    assert (outcome.status, Path("r.h5").read_text()) == (2, "precious")
    assert outcome.json["final_server"] == pytest.approx([0.3])
    assert final_weight(re.search(r"kept in (.*)\.$", outcome.err)[1]) == pytest.approx(0.3)


@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_work_beyond_the_processs_own_memory_is_refused(kind, monkeypatch):
    monkeypatch.setenv("MFGFL_MAX_GB", "1000")
    limit = f"import resource\nresource.setrlimit(resource.{kind}, (16 * 10**9,) * 2)"
    process = run(*TRAIN, "--set", "training.rounds=100000000", before=limit)
    assert process.returncode == 2
    assert "the limit is 12 GB (set by `ulimit`)" in process.stderr


def test_too_little_memory_for_the_libraries_is_a_plain_error():
    process = run(*TRAIN, before="import resource\nresource.setrlimit(resource.RLIMIT_AS, (6 * 10**8,) * 2)")
    assert process.returncode == 2
    assert "allows 0.6 GB of memory" in process.stderr


def test_a_library_that_cannot_be_loaded_for_memory_is_a_plain_error(cli, monkeypatch):
    def load(*arguments):
        try:
            raise OSError("libllvmlite.so: failed to map segment from shared object")
        except OSError:
            raise ImportError("Could not load the library.") from None

    monkeypatch.setattr("mfgfl.verbs.train.train", load)
    outcome = cli(*TRAIN)
    assert outcome.status == 2
    assert "The memory ran out" in outcome.err


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "2000000000"}),
        ("4:memory:/hidden/by/the/container", {"memory/memory.limit_in_bytes": "2000000000"}),
    ],
)
def test_a_containers_or_a_jobs_memory_is_heeded(line, files, monkeypatch, tmp_path):
    for name, text in {"own": f"1:cpu:/\n{line}\n", **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.delenv("MFGFL_MAX_GB", raising=False)
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_GROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_control_group_bytes", limits._control_group_bytes.__wrapped__)
    assert limits.memory_limit_bytes() == 1.5e9


CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
IN_LLVMS_CALLBACK = """
from llvmlite.binding import ExecutionEngine
find = ExecutionEngine._find_module_ptr
def interrupted(*arguments):
    ExecutionEngine._find_module_ptr = find
    signal.raise_signal(signal.SIGINT)
    return find(*arguments)
ExecutionEngine._find_module_ptr = interrupted
"""
IN_A_DESTRUCTOR = """
import time
from mfgfl.training.trainer import Trainer
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def endless(*_, **__):
    Doomed()
    for _ in range(30_000):
        time.sleep(0.01)
    print("It went on.")
Trainer.run = endless
"""
IN_A_BARE_EXCEPT = """
import contextlib
from mfgfl.training.trainer import Trainer
usual = Trainer.run
def deaf(*arguments, **options):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGINT)
    return usual(*arguments, **options)
Trainer.run = deaf
"""


@pytest.mark.parametrize(
    "place", [IN_LLVMS_CALLBACK, IN_A_DESTRUCTOR, IN_A_BARE_EXCEPT], ids=["llvm", "destructor", "except"]
)
def test_ctrl_c_is_never_swallowed(place):
    Path("r.h5").write_text("precious")
    process = run(*TRAIN, before=CTRL_C + place, env=os.environ | {"MFGFL_PROGRESS": "0"})
    assert (process.returncode, process.stdout) == (130, "")
    assert process.stderr == "Interrupted. No existing file was damaged.\n"
    assert Path("r.h5").read_text() == "precious"


def test_without_numbas_compiler_results_open_and_work_is_refused_plainly(cli):
    cli(*TRAIN)
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert json.loads(run("show", "r.h5", "--json", env=environment).stdout)["final_server"] == pytest.approx([0.3])
    process = run("solve", "smooth", env=environment)
    assert process.returncode == 2
    assert re.fullmatch(r"Error: .*NUMBA_DISABLE_JIT.*\n", process.stderr)
