"""An export carries its algorithm, from a plan, `tune` or `baselines`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mfgfl
from tools.snippets import ROOT


def exported(result, contender=None):
    mfgfl.export(result, "rates.json", contender)
    return json.loads(Path("rates.json").read_text())


def retrained(game, document, seed=0):
    """By `train`, from the file's numbers alone."""
    keys = {"algorithm": document["algorithm"], "step": 1.0, "seed": int(seed), **document["settings"]}
    rates = {name: np.array(own) for name, own in document["learning_rates"].items()}
    training = {key: document[key] for key in ("rounds", "local_steps", "batch")} | keys
    return mfgfl.train(game.updated({"training": training}), rates)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def report(plan):
    return mfgfl.baselines(plan, seeds=2)


@pytest.fixture(scope="module")
def tuned():
    training = {"rounds": 3, "epochs": 2, "step": 1e-4, "algorithm": "fedyogi"}
    game = mfgfl.Game(data=mfgfl.load_game("clinics").data, training=training)
    return mfgfl.tune(game, ["fedavg"])


def test_every_baseline_of_a_saved_report_trains_again_to_its_risk(plan, report):
    report.save("report.h5")
    saved = mfgfl.load("report.h5")
    for index, name in enumerate(report.contenders[1:], 1):
        run = retrained(plan.game, exported(saved, name), report.seeds[0])
        np.testing.assert_allclose(run.risk, report.risk[index, 0], rtol=1e-9, err_msg=name)
    assert exported(saved)["contender"] == report.best_baseline


def test_baselines_keep_a_games_one_full_step_and_each_clients_bound(bowl):
    game = bowl("ab", dynamics={"aggregation": "rounds"})
    game = game.updated({"training": {"algorithm": "fedsgd", "rounds": 3, "step": 0.1}, "client.b.max": 0.5})
    found = mfgfl.baselines(mfgfl.solve(game), seeds=2)
    document = exported(found, "scaffold")
    assert (document["local_steps"], document["batch"], document["shared"]) == (1, "all", False)
    # Without noise the highest rates are best.
    assert exported(found, "constant")["learning_rates"] == {"a": [0.2] * 3, "b": [0.05] * 3}
    expected = found.risk[found.contenders.index("scaffold"), 0]
    np.testing.assert_allclose(retrained(game.updated({"client.b.max": 2.0}), document).risk, expected, atol=1e-12)


def test_the_notes_and_the_columns_are_the_algorithms(report):
    notes = {name: " ".join(exported(report, name)["notes"]) for name in ("scaffold", "fedadam", "fedprox")}
    assert "c_k" in notes["scaffold"]
    assert "plain SGD" not in notes["scaffold"] + notes["fedprox"]
    assert "√v" in notes["fedadam"]
    assert "m + Δ" not in notes["fedadam"]
    mfgfl.export(report, "rates.csv", "fedadam")
    row = pd.read_csv("rates.csv").iloc[0]
    settings = report.summary()["contenders"]["fedadam"]["settings"]
    assert (row["algorithm"], row["server_beta2"]) == ("fedadam", 0.99)
    assert row["server_epsilon"] == pytest.approx(settings["server_epsilon"])


def test_the_game_as_given_keeps_its_algorithm_and_its_epochs(cli, tuned):
    tuned.save("tuned.h5")
    document = cli("export", "tuned.h5", "--contender", "as given", "--format", "json").json
    assert (document["algorithm"], document["epochs"], document["local_steps"]) == ("fedyogi", 2, None)
    defaults = {"server_step": 1.0, "server_momentum": 0.9, "server_beta2": 0.99, "server_epsilon": 1e-3}
    assert document["settings"] == defaults
    assert document["shared_rates"] == [1e-4] * 3
    assert "2 shuffled epochs" in document["notes"][1]
    assert cli("export", "tuned.h5", "--format", "json").json["contender"] == tuned.recommended


def test_a_shared_plan_lists_its_clients_only_while_they_are_few(plan):
    shared = mfgfl.solve(plan.game.updated({"control.shared": True}))
    small = exported(shared)
    assert small["learning_rates"] == dict.fromkeys(plan.types, small["shared_rates"])
    fleet = replace(shared, clients=tuple(map(str, range(300_000))), client_type=np.zeros(300_000, int))
    large = exported(fleet)
    assert (large["learning_rates"], large["shared_rates"]) == ({}, small["shared_rates"])
    mfgfl.export(fleet, "rates.csv")
    assert pd.read_csv("rates.csv")["learning_rate"].tolist() == pytest.approx(small["shared_rates"])


def test_what_cannot_be_exported_is_refused_with_a_remedy(plan, report, tuned):
    released = mfgfl.load(ROOT / "tests" / "stored" / "format_1" / "baselines.h5")
    dropping = replace(report, contenders=(*report.contenders[:-1], "drop faulty"))
    for result, contender, message in [
        (plan, "fedavg", "no contenders"),
        (report, "schedule", "Export the result of solve"),
        (report, "scafold", "Did you mean 'scaffold'"),
        (tuned, "given", "no contender 'given'"),
        (dropping, "drop faulty", "cannot be deployed"),
        (released, None, "Run `baselines` on the plan again"),
        (mfgfl.train(plan.game), None, "not TrainingRun"),
    ]:
        with pytest.raises(mfgfl.InputError, match=message):
            exported(result, contender)
    assert not Path("rates.json").exists()
