from types import SimpleNamespace

import numba
import pytest

import mfgfl
from mfgfl.verbs.sweep import forecasts
from mfgfl.verbs.sweep.job import Job, plan_runs
from mfgfl.verbs.sweep.packing import packed
from mfgfl.verbs.sweep.worker import run_one


@pytest.mark.parametrize("verb", ["train", "solve", "compare"])
def test_a_worker_needs_no_file_and_reads_the_table_by_each_runs_settings(verb, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("site,y,z\na,1,10\na,2,20\nb,3,30\nb,6,60\n")
    game = mfgfl.Game(
        data={"file": table, "client": "site", "target": "y", "features": []},
        training={"rounds": 1, "local_steps": 1, "step": 0.1, "batch": "all"},
        start={"std": 0.1} if verb != "train" else {},
        dynamics={"aggregation": "rounds"},
        control={"min": 1, "max": 1},
    )
    job = Job(game, {"data.target": ["y", "z"]}, verb, {"particles": 100, "replicas": 2})
    plan_runs(job)
    table.unlink()
    # One step from 0 ends at step · the mean target.
    for position, mean in enumerate([3, 30]):
        outcome = run_one(packed(job), (position,), numba.get_num_threads())
        assert outcome.error == ""
        assert outcome.summary["final_server"] == pytest.approx([0.1 * mean], rel=1e-2)


def test_a_forecasts_seconds_include_its_retuning(descent, monkeypatch):
    trials = []
    risk = forecasts._cautious_risk
    monkeypatch.setattr(forecasts, "_cautious_risk", lambda trainer: trials.append(trainer) or risk(trainer))
    monkeypatch.setattr(forecasts, "time", SimpleNamespace(perf_counter=lambda: 100.0 * len(trials)))
    job = Job(descent, {"training.seed": [0]}, "forecast", {"hold": None, "budget": None, "retune": True})
    assert run_one(packed(job), (0,), 1).summary["seconds"] == 100 * len(trials) > 0
