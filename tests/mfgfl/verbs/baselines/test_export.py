import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mfgfl
from mfgfl.verbs.export.export import as_text_cell

RISKY = ("=1+1", "+x", "-x", "@x", "\tx", "007", "1e5", "1-2", "TRUE", "'x", "Mar 1", "NA")
ORDINARY = ("cleveland", "Marseille 2", "東京", "Москва", 'a,"b"', "May")


def test_names_and_rates_survive(plan, tmp_path):
    for name in ("rates.csv", "rates.json"):
        mfgfl.export(replace(plan, types=RISKY), tmp_path / name)
    expected = dict(zip(RISKY, (0.03 * plan.schedule[..., 0].T).tolist(), strict=True))
    assert json.loads((tmp_path / "rates.json").read_text())["learning_rates"] == expected
    table = pd.read_csv(tmp_path / "rates.csv", converters={"learning_rate": float})
    assert list(table) == ["client", "round", "learning_rate"]
    assert table.to_numpy().tolist() == [
        [f"'{name}", index, rate] for name, rates in expected.items() for index, rate in enumerate(rates)
    ]
    assert (tmp_path / "rates.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_the_json_alone_replays_the_plan_on_raw_rows(tmp_path):
    rows = pd.DataFrame({"site": list("aaabbb"), "x": [10.0, 30, 20, 70, 50, 90], "y": [1.0, 2, 2, 3, 5, 4]})
    game = mfgfl.load_game("server_plan", {"training": {"rounds": 2, "local_steps": 3, "step": 0.1, "batch": "all"}})
    result = mfgfl.solve(game.updated({"data": {"table": rows, "client": "site", "target": "y"}}))
    mfgfl.export(result, tmp_path / "rates.json")
    document, server = json.loads((tmp_path / "rates.json").read_text()), np.zeros(2)
    assert document["features"]["x"] == pytest.approx({"mean": 45, "scale": rows.x.std(ddof=0)})
    for index in range(2):
        models = []
        for site, own in rows.groupby("site"):
            inputs, model = np.column_stack([np.ones(3), (own.x - 45) / document["features"]["x"]["scale"]]), server
            for _ in range(3):
                model = model - document["learning_rates"][site][index] * inputs.T @ (inputs @ model - own.y) / 3
            models.append(model)
        server = np.mean(models, axis=0)
    np.testing.assert_allclose(server, result.final_server)


def test_ordinary_names_are_untouched():
    assert tuple(map(as_text_cell, ORDINARY)) == ORDINARY


def test_diagonal_rates_go_by_weight(cli, plan):
    result = replace(plan, shape="diagonal", schedule=plan.schedule * [1, 2, 3, 4])
    result.save("plan.h5")
    rows = list(csv.DictReader(cli("export", "plan.h5").out.splitlines()))
    assert len(rows) == result.schedule.size
    for row in rows:
        place = int(row["round"]), plan.types.index(row["client"]), plan.parameters.index(row["parameter"])
        assert float(row["learning_rate"]) == 0.03 * result.schedule[place]
    assert cli("export", "plan.h5", "--format", "json").json["parameters"] == list(plan.parameters)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("grid.h5", "-o", "rates.csv"), "no equilibrium"),
        (("plan.h5", "-o", "rates.txt"), ".csv or .json"),
        (("plan.h5", "-o", "rates.csv", "--format", "json"), "contradicts"),
        (("plan.h5", "-o", "plan.h5", "--format", "csv"), "also reads"),
    ],
)
def test_a_refusal_loses_nothing(cli, plan, arguments, message):
    plan.save("plan.h5")
    mfgfl.solve(mfgfl.load_game("smooth")).save("grid.h5")
    Path("rates.csv").write_text("kept")
    outcome = cli("export", *arguments)
    assert (outcome.status, Path("rates.csv").read_text()) == (2, "kept")
    assert message in outcome.err


def test_a_schedule_that_was_solved_for_plain_averaging_exports_no_server_step(tmp_path):
    game = mfgfl.load_game("server_plan", {"training.rounds": 2, "training.server_step": 2.0})
    mfgfl.export(mfgfl.solve(game), tmp_path / "rates.json")
    assert json.loads((tmp_path / "rates.json").read_text())["settings"]["server_step"] == 1
