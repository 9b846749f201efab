import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import mfgfl
from mfgfl.examples import example_paths

QUICK = ("smooth", "--set", "grid.points=101")
SOLVE_KEYS = {
    *("engine", "converged", "iterations", "residual", "exploitability", "types", "cost", "final_mean", "final_std"),
    *("final_server", "final_risk", "seconds", "warnings"),
}


def test_solve_prints_one_json_object_and_show_repeats_it(cli):
    outcome = cli("solve", *QUICK, "--set", "client.b.max=0", "--set", "solver.method=picard", "--json", "-o", "r.h5")
    assert outcome.status == 0
    assert outcome.json.keys() >= SOLVE_KEYS
    assert (outcome.json["types"], np.shape(outcome.json["final_mean"])) == (["a", "b"], (2, 1))
    assert not mfgfl.load("r.h5").mean_rate[:, 1].any()
    assert cli("show", "r.h5", "--json").json == outcome.json
    assert f"{outcome.json['cost'][0]:.5g}" in cli("show", "r.h5").out


def test_compare_writes_its_file_and_every_figure(cli):
    outcome = cli("compare", *QUICK, "--particles", 3000, "--replicas", 500, "--json", "-o", "r.h5", "--plot", "a.png")
    for check in ("particles", "fedavg"):
        assert outcome.json[check].keys() >= {"distance", "sampling_floor", "agrees", "final_server"}
    assert outcome.json["particles"]["agrees"] is True
    assert imread("a.png").std() > 0.05
    for kind in ("rates", "density", "policy", "risk", "convergence", "distance", "clouds"):
        assert cli("plot", "r.h5", "--kind", kind, "-o", f"{kind}.svg").status == 0
        assert "<svg" in Path(f"{kind}.svg").read_text()
    assert "Did you mean 'policy'" in cli("plot", "r.h5", "--kind", "polcy").err


@pytest.mark.parametrize("command", ["solve", "compare"])
def test_no_convergence_exits_3_and_is_still_written(cli, command):
    outcome = cli(command, *QUICK, "--set", "solver.max_iterations=1", "--json", "-o", "r.h5")
    assert (outcome.status, outcome.json["converged"]) == (3, False)
    assert "NOT CONVERGED" in cli("show", "r.h5").out
    assert cli("solve", *QUICK, "--guess", "r.h5").status == 0


@pytest.mark.parametrize("name", ["paper", "smooth", "double_well", "two_weights", "clinics", "fedavg"])
def test_an_example_prints_a_game_that_solves_without_warnings(cli, name):
    Path("game.toml").write_text(cli("examples", name).out)
    outcome = cli("solve", "game.toml", "--json")
    assert (outcome.status, outcome.json["warnings"]) == (0, [])
    assert outcome.json["exploitability"] < 1e-5


def test_examples_are_listed(cli):
    assert [line.split()[0] for line in cli("examples").out.splitlines()] == list(example_paths())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("solve", "smoth"), "Did you mean 'smooth'?"),
        (("solve", "missing.toml"), "no game file"),
        (("solve", "."), "Cannot read"),
        (("solve", "smooth", "--set", "cost.effort"), "table.key=VALUE"),
        (("solve", "smooth", "--set", "client.c.max=1"), "no client 'c'"),
        (("solve", "smooth", "--set", "horizon.x=1"), "not a table"),
        (("solve", "smooth", "-o", "nowhere/r.h5"), "no folder"),
        (("solve", "smooth", "-o", "."), "a folder"),
        (("solve", "smooth", "--plot", "figure.bmp3"), ".png"),
        (("solve", "smooth", "-o", "rates.csv"), "end its name in .h5"),
        (("sweep", "smooth", "--over", "horizon=1,2", "-o", "runs.JSON"), "end its name in .h5"),
        (("compare", "kept.h5"), "is a result"),
        (("baselines", "kept.h5"), "not a game file or an export"),
        (("solve", "clinics", "--set", "data.features=[x1,x2]"), "single quotes"),
        (("solve", "clinics", "--set", "control.shape=scalar"), 'needs "diagonal"'),
        (("compare", "smooth", "--particles", "0"), "particles"),
        (("compare", "smooth", "--particles", str(10**13)), "GB of memory"),
        (("compare", "synthetic"), "forecast"),
        (("show", "missing.h5"), "no result file"),
        (("examples", "nothing"), "no example"),
        (("solve", "two_weights", "--set", "grid.points=100000"), "GB of memory"),
        (("solve", "smooth", "--set", "grid.points=30001", "--set", "horizon=3"), "fewer grid.points"),
        (("solve", "smooth", "--set", "horizon=1e9"), "shorter horizon"),
        (("solve", "server_plan", "--set", "training.rounds=1000000000"), "fewer rounds"),
    ],
)
def test_a_refusal_exits_2_and_leaves_the_output_alone(cli, arguments, message):
    Path("kept.h5").write_text("precious")
    writes = arguments[0] in ("solve", "compare") and "-o" not in arguments
    outcome = cli(*arguments, *(["-o", "kept.h5"] if writes else []))
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


def test_the_game_file_is_never_the_output(cli):
    Path("game.toml").write_text(cli("examples", "smooth").out)
    Path("game").write_text(Path("game.toml").read_text())
    assert cli("solve", "game.toml", "-o", "game.toml").status == 2
    assert "another name" in cli("solve", "game", "-o", "game").err
    assert all("[[client]]" in Path(name).read_text() for name in ("game", "game.toml"))


@pytest.mark.parametrize(
    ("name", "text", "given", "message"),
    [
        ("rows.csv", "a,b\n1,2", "rows.csv", "is a table"),
        ("game.toml.txt", "", "game.toml", "There is a game.toml.txt"),
        ("game.toml", '[data]\nfile = "data\\train.csv"', "game.toml", "forward slashes"),
    ],
)
def test_a_slip_with_a_file_is_named(cli, name, text, given, message):
    Path(name).write_text(text)
    outcome = cli("train", given)
    assert outcome.status == 2
    assert message in outcome.err


def test_help_loads_nothing_heavy():
    script = "import sys, mfgfl.cli.app; print({'numpy', 'numba', 'pydantic', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_stops_a_long_solve_and_keeps_the_old_output(tmp_path):
    script = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
from mfgfl.cli.app import main
from mfgfl.progress import Progress
Progress.follow_residuals = lambda *_, **__: os.kill(os.getpid(), signal.SIGINT)
main(["solve", "smooth", "-o", sys.argv[1]])
"""
    (tmp_path / "r.h5").write_text("precious")
    process = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "r.h5"], capture_output=True, text=True, check=False
    )
    assert process.returncode == 128 + signal.SIGINT
    assert "Interrupted" in process.stderr
    assert "Traceback" not in process.stderr
    assert (tmp_path / "r.h5").read_text() == "precious"


def test_too_long_a_solve_is_refused_whatever_the_memory(cli, monkeypatch):
    monkeypatch.setenv("MFGFL_MAX_GB", "1000")
    outcome = cli("solve", "smooth", "--set", "grid.points=30001", "--set", "horizon=3")
    assert outcome.status == 2
    assert "hours" in outcome.err


@pytest.mark.parametrize("verb", ["solve", "train", "forecast"])
def test_a_report_ends_with_a_command_that_works(cli, verb):
    command = cli(verb, "smooth", "--set", "start.mean=[ -1 ]").out.splitlines()[-1].partition(": mfgfl ")[2]
    assert "start.mean" in command
    assert cli(*shlex.split(command)).status == 0


def test_a_solve_is_kept_when_its_comparison_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    outcome = cli("compare", "smooth", "--particles", 10**13)
    assert outcome.status == 2
    (kept,) = tmp_path.glob("mfgfl-*/solved.h5")
    assert str(kept) in outcome.err
    assert mfgfl.load(kept).converged
