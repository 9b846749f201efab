import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import mfgfl

# Each run notes that it was computed. The third hangs for as long as the file `hold` exists.
SCRIPT = """
import os, pathlib, signal, time, mfgfl
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
signal.signal(signal.SIGHUP, signal.SIG_DFL)

def loss(center):
    def gradient(w):
        pathlib.Path(f"ran-{center}").touch()
        while center == 3 and os.path.exists("hold"):
            time.sleep(0.05)
        return w - center
    return mfgfl.Loss(value=lambda w: ((w - center) ** 2).sum(axis=1) / 2, gradient=gradient)

game = mfgfl.Game(client=[{"loss": loss(0)}], training={"rounds": 1, "local_steps": 1, "step": 0.5})
mfgfl.sweep(game, {"client.1.loss": [loss(c) for c in (1, 2, 3, 4)]}, verb="train", workers=1, output="s.h5")
"""


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT", "SIGTERM", "SIGHUP"])
def test_a_stopped_sweep_leaves_no_orphans_harms_no_file_and_goes_on(tmp_path, stop):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "s.h5").write_text("something else")
    (tmp_path / "hold").touch()
    command = [sys.executable, "script.py"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, stderr=subprocess.PIPE, text=True) as first:
        wait_until(lambda: (tmp_path / "ran-3").exists() or first.poll() is not None)
        children = psutil.Process(first.pid).children(recursive=True)
        number = getattr(signal, stop)
        (os.killpg if stop == "SIGINT" else os.kill)(first.pid, number)
        wait_until(lambda: all(map(has_ended, children)))
        hint = "Stopped after 2 of 4 runs. Run it again to go on with s.h5."
        assert stop == "SIGKILL" or hint in first.stderr.read()
    assert first.returncode == -number
    assert children
    assert (tmp_path / "s.h5").read_text() == "something else"

    with (tmp_path / "s.h5.mfgfl-journal").open("a") as journal:
        journal.write('\n0badc0de {"summary": {"cut sho')
    for path in (tmp_path / "hold", *tmp_path.glob("ran-*")):
        path.unlink()
    subprocess.run(command, cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ran-3", "ran-4", "s.h5", "script.py"]
    assert mfgfl.load(tmp_path / "s.h5")["final_server"].ravel().tolist() == [0.5, 1.0, 1.5, 2.0]


def test_added_values_are_computed_alone_and_a_changed_table_afresh(tmp_path, rows):
    table, output = tmp_path / "rows.dat", tmp_path / "s.h5"
    data = {"file": table, "client": "site", "target": "y", "features": []}
    game = mfgfl.Game(data=data, training={"algorithm": "fedsgd", "rounds": 1})

    def reused(steps):
        sweep = mfgfl.sweep(game, {"training.step": steps}, verb="train", workers=1, output=output)
        # One full step of an intercept from 0 ends at step · mean.
        np.testing.assert_allclose(sweep["final_server"].ravel(), np.multiply(steps, rows.y.mean()))
        return sweep.reused

    rows.to_csv(table, index=False)
    assert [reused([0.1, 0.3]), reused([0.3, 0.2, 0.1])] == [0, 2]
    rows["y"] += 1
    rows.to_csv(table, index=False)
    assert reused([0.3, 0.2]) == 0
    with pytest.raises(mfgfl.InputError, match="also reads it"):
        mfgfl.sweep(game, {"training.step": [0.1]}, output=table)


def test_whatever_changes_a_result_changes_its_identity(descent, rows):
    from mfgfl.verbs.sweep.job import Job, plan_runs

    def identity(game, verb="solve", **options):
        return plan_runs(Job(game, {"cost.effort": [1]}, verb, options)).identities[0,]

    def with_loss(gradient):
        return descent.updated({"client.a.loss": mfgfl.Loss(value=np.sum, gradient=gradient)})

    def scaled(scale):
        return with_loss(lambda w: scale * w)

    def with_table(table):
        return mfgfl.Game(data={"table": table, "client": "site", "target": "y"})

    identities = [
        identity(descent),
        identity(descent, "train"),
        identity(descent, "compare", particles=10),
        identity(descent, "compare", particles=20),
        identity(descent.updated({"training.seed": 1})),
        *(identity(with_loss(gradient)) for gradient in (np.sin, np.cos, lambda w: w + 1, lambda w: w - 1)),
        *(identity(scaled(scale)) for scale in (np.ones(1), np.zeros(1))),
        *(identity(with_table(table)) for table in (rows, rows.assign(y=rows.y + 1e-12))),
    ]
    assert len(set(identities)) == len(identities)
    assert (identity(scaled(np.zeros(1))), identity(with_table(rows.copy()))) == (identities[-3], identities[-2])
