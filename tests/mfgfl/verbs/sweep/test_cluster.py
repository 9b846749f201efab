import socket
import sys
import threading

import distributed
import numpy as np
import psutil
import pytest

import mfgfl
from mfgfl.verbs.sweep import cluster as cluster_runner
from mfgfl.verbs.sweep.journal import Journal


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            processes=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def timeless(sweep):
    return [{key: value for key, value in run.items() if key != "seconds"} for run in sweep.runs]


def test_64_runs_are_identical_locally_and_on_a_cluster_that_loses_a_worker(client, tmp_path, monkeypatch):
    game = mfgfl.load_game("smooth", {"horizon": 0.25})
    over = {"cost.effort": np.geomspace(0.05, 2, 8), "dynamics.noise": np.linspace(0.3, 0.6, 8)}
    victim = psutil.Process(next(iter(client.run(lambda: psutil.Process().pid).values())))
    add, finished = Journal.add, []

    def add_and_kill(journal, outcome):
        add(journal, outcome)
        finished.append(outcome)
        if len(finished) == 8:
            victim.kill()

    monkeypatch.setattr(Journal, "add", add_and_kill)
    remote = mfgfl.sweep(game, over, scheduler=client.scheduler.address, output=tmp_path / "s.h5")
    local = mfgfl.sweep(game, over, workers=2)
    assert not victim.is_running()
    assert (len(remote.runs), remote.failures) == (64, [])
    assert timeless(remote) == timeless(local)
    assert np.unique(local["final_risk"]).size == 64


def test_tables_travel_with_the_sweep(client, tmp_path, rows, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers are elsewhere, so these names mean nothing to them.
    rows.to_csv("one.csv", index=False)
    rows.assign(y=-rows.y).to_parquet("two.parquet")
    game = mfgfl.Game(
        data={"file": "one.csv", "client": "site", "target": "y"},
        training={"algorithm": "fedsgd", "rounds": 100, "step": 0.5},
    )
    over = {"data.file": ["one.csv", "two.parquet", "absent.csv"], "data.features": [["x", "z"], ["z"]]}
    sweep = mfgfl.sweep(game, over, verb="train", scheduler=client.scheduler.address)
    slope, intercept = np.polyfit(rows.z, rows.y, 1)
    fits = np.array([[1, 2, -1], [intercept, np.nan, slope]])
    np.testing.assert_allclose(sweep["coefficients"], [fits, -fits, np.nan * fits], rtol=1e-8)
    assert "cannot read absent.csv" in sweep.failures[0]["error"]


def test_a_workers_address_is_refused(client, descent):
    with pytest.raises(mfgfl.InputError, match="that is a worker"):
        mfgfl.sweep(descent, {"cost.effort": [1]}, scheduler=next(iter(client.nthreads())))


def test_another_version_is_refused(client, descent, monkeypatch):
    versions = cluster_runner._own_versions() | {"mfgfl": "0.0.1"}
    monkeypatch.setattr(cluster_runner, "_own_versions", lambda: versions)
    with pytest.raises(mfgfl.InputError, match=f"mfgfl is {mfgfl.__version__} there and 0.0.1 here"):
        mfgfl.sweep(descent, {"cost.effort": [1]}, scheduler=client.scheduler.address)


@pytest.mark.parametrize("accepts", [False, True])
def test_an_absent_or_silent_scheduler_is_refused(cli, monkeypatch, accepts):
    monkeypatch.setattr(cluster_runner, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        if accepts:
            unused.listen()
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        outcome = cli("sweep", "smooth", "--over", "cost.effort=1", "--scheduler", address)
    assert outcome.status == 2
    assert f"Cannot reach a Dask scheduler at {address}" in outcome.err


@pytest.mark.parametrize(("closes", "message"), [(False, "no workers"), (True, "Lost the Dask scheduler")])
def test_a_cluster_that_cannot_finish_is_not_awaited(descent, monkeypatch, closes, message):
    settings = {"host": "127.0.0.1", "protocol": "tcp://", "processes": True, "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs=scheduler, **settings) as cluster:
        if closes:
            awaiting, closing = cluster_runner._as_ended, threading.Thread(target=cluster.close)
            monkeypatch.setattr(cluster_runner, "_as_ended", lambda *given: closing.start() or awaiting(*given))
        else:
            monkeypatch.setattr(cluster_runner, "_WORKERLESS_SECONDS", 0)
        with pytest.raises(mfgfl.InputError, match=message):
            mfgfl.sweep(descent, {"cost.effort": [1]}, scheduler=cluster.scheduler_address)


@pytest.mark.parametrize("address", ["tpc://127.0.0.1:0", "127.0.0.1:port"])
def test_a_malformed_address_is_refused(descent, address):
    with pytest.raises(mfgfl.InputError, match="Cannot reach a Dask scheduler"):
        mfgfl.sweep(descent, {"cost.effort": [1]}, scheduler=address)


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    outcome = cli("sweep", "smooth", "--over", "cost.effort=1", "--scheduler", "tcp://127.0.0.1:0")
    assert (outcome.status, "mfgfl[dask]" in outcome.err) == (2, True)
