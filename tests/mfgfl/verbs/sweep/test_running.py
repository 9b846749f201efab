import os
import subprocess
import sys
import time

import numpy as np
import pytest

import mfgfl


def test_the_command_gives_each_combination_its_own_solve_and_goes_on_after_failures(cli, tmp_path):
    over = ["--over", "cost.effort=-1,0.1,0.5", "--over", "solver.max_iterations=1,200"]
    outcome = cli("sweep", "smooth", *over, "--set", "horizon=0.5", "-o", "s.h5", "--plot", "s.png", "--json")
    runs = outcome.json["runs"]
    assert outcome.status == 3
    assert [run["failed"] for run in runs] == [True, True, True, False, True, False]
    assert "cost.effort" in runs[0]["error"]
    assert (runs[2]["converged"], runs[2]["error"][:13]) == (False, "Not converged")
    for run, effort in ((runs[3], 0.1), (runs[5], 0.5)):
        assert run["settings"] == {"cost.effort": effort, "solver.max_iterations": 200}
        alone = mfgfl.solve(mfgfl.load_game("smooth", {"cost.effort": effort, "horizon": 0.5}))
        assert run["cost"] == pytest.approx(alone.cost, rel=1e-12)
    assert cli("show", "s.h5", "--json").json == outcome.json
    assert "4 FAILED" in cli("show", "s.h5").out
    assert cli("plot", "s.h5", "--kind", "final_std", "-o", "std.png").status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s.h5", "s.png", "std.png"]


def test_compare_takes_its_counts(cli):
    options = ["--verb", "compare", "--particles", 500, "--replicas", 0]
    outcome = cli("sweep", "smooth", "--over", "cost.effort=0.3", *options, "--json")
    (run,) = outcome.json["runs"]
    alone = mfgfl.compare(mfgfl.solve(mfgfl.load_game("smooth", {"cost.effort": 0.3})), particles=500, replicas=0)
    assert (outcome.status, run["particles"]["count"], "fedavg" in run) == (0, 500, False)
    assert run["particles"]["distance"] == pytest.approx(alone.particles.distance, rel=1e-9)


def test_a_loss_that_raises_or_kills_its_worker_fails_alone(descent):
    def loss(gradient):
        return mfgfl.Loss(value=lambda w: 0.5 * ((w - 1) ** 2).sum(axis=1), gradient=gradient)

    gradients = [lambda w: 1 / 0, lambda w: os._exit(1), lambda w: w - 1]
    over = {"client.a.loss": [loss(gradient) for gradient in gradients], "training.step": [0.1]}
    sweep = mfgfl.sweep(descent, over, verb="train", workers=2)
    raised, crashed = sweep.failures
    assert "division by zero" in raised["error"]
    assert "worker died" in crashed["error"]
    np.testing.assert_allclose(sweep["final_server"].ravel(), [np.nan, np.nan, 1 - 0.9**6])


@pytest.mark.slow
def test_a_plain_script_with_a_dataframe_and_its_own_module_needs_no_guard(tmp_path):
    (tmp_path / "mine.py").write_text(
        "center = 1.0\ndef gradient(w): return w - center\ndef value(w): return (gradient(w) ** 2).sum(axis=1) / 2"
    )
    (tmp_path / "script.py").write_text("""
import sys, pandas, mfgfl, mine
print("started")
mine.center = float(sys.argv[1])
game = mfgfl.Game(
    data={"table": pandas.DataFrame({"site": ["a", "a"], "y": [1.0, 3.0]}), "client": "site", "target": "y"},
    fault=[{"client": "a", "time": 0, "loss": mfgfl.Loss(value=mine.value, gradient=lambda w: mine.gradient(w))}],
    training={"rounds": 1, "local_steps": 1, "proximal": 1.0},
)
sweep = mfgfl.sweep(game, {"training.step": [0.25, 0.5]}, verb="train", output="s.h5")
print(sweep.reused, *sweep["final_server"].ravel())
""")

    def run(center):
        done = subprocess.run([sys.executable, "script.py", center], cwd=tmp_path, capture_output=True, text=True)
        assert done.stderr.count("training.proximal is ignored") == 1, done.stderr
        return done.stdout.splitlines()

    # One step from 0 ends at step · center.
    assert run("4") == ["started", "0 1.0 2.0"]
    (tmp_path / "script.py").write_text("# A new first line.\n" + (tmp_path / "script.py").read_text())
    assert run("4") == ["started", "2 1.0 2.0"]
    assert run("8") == ["started", "0 2.0 4.0"]


def test_the_worker_that_replaces_a_grown_one_goes_on_with_the_sweep(descent, tmp_path, recwarn):
    def loss(center):
        def gradient(w):
            (tmp_path / str(os.getpid())).touch()
            if center == 2 and not hasattr(sys, "ballast"):
                # loky looks once a second for a worker that has grown by 300 MB since its first run.
                sys.ballast = b"x" * 350_000_000
                time.sleep(1.1)
            return w - center

        return mfgfl.Loss(value=lambda w: 0.5 * ((w - center) ** 2).sum(axis=1), gradient=gradient)

    sweep = mfgfl.sweep(descent, {"client.a.loss": [loss(1), loss(2), loss(3)]}, verb="train", workers=1)
    assert sweep.failures == []
    np.testing.assert_allclose(sweep["final_server"].ravel(), np.array([1, 2, 3]) * (1 - 0.9**6))
    assert len(list(tmp_path.iterdir())) == 2
    assert not recwarn
