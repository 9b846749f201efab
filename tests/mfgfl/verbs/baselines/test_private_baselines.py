"""The baselines of a private plan state its guarantee, and export it."""

import json

import mfgfl


def test_the_report_and_its_export_have_the_fleets_guarantee(tmp_path):
    game = mfgfl.Game(
        data={"generator": {"kind": "clinics", "clients": 6, "rows": 20, "features": 1}},
        training={"rounds": 2, "local_steps": 1, "batch": 5, "step": 0.1, "cohort": 8, "sampling": "poisson"},
        privacy={"clip": 0.2, "noise_multiplier": 1.0, "delta": 1e-5, "population": 80},
        dynamics={"aggregation": "rounds"},
        control={"shared": True},
        cost={"running": 0, "effort": 0},
        solver={"objective": "server"},
    )
    plan = mfgfl.solve(game)
    mfgfl.baselines(plan, seeds=2).save(tmp_path / "report.h5")
    found = mfgfl.load(tmp_path / "report.h5")
    assert found.summary()["privacy"] == plan.privacy
    report = " ".join(found.report().split())
    assert "Privacy: ε ≤" in report
    assert "That fit has no clip and no privacy noise" in report
    assert found.table_error is None
    for result in (plan, found):
        mfgfl.export(result, tmp_path / "rates.json")
        fleet = {"population": 80, "expected_cohort": 8, "joining_probability": 0.1}
        assert json.loads((tmp_path / "rates.json").read_text())["privacy"] == plan.privacy | fleet
