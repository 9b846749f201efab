import tomllib

import numpy as np
import pytest

import mfgfl
from mfgfl.examples import example_paths
from support import CASES, case, quadratic

SMOOTH = (CASES / "smooth.toml").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("effort =", "efort =", "Unknown key 'cost.efort'. Did you mean 'effort'?"),
        ("[dynamics]", "[dynamcs]", "Did you mean 'dynamics'?"),
        ("center = [1.0]", "centre = [1.0]", "'client.a.loss.centre'. Did you mean 'center'?"),
        ('kind = "quadratic"', 'kind = "cubic"', "client.a.loss: unknown kind 'cubic'"),
        ("noise = 0.3", 'noise = "0.3"', "dynamics.noise: should be a number"),
        ("noise = 0.3", "noise = -0.3", "dynamics.noise: should be at least 0"),
        ("noise = 0.3", "noise = nan", "dynamics.noise: should be a finite number"),
        ("noise = 0.3", "noise = true", "dynamics.noise"),
        ("noise = 0.3", "noise = 0,3", "line 19"),
        ("horizon = 1.0", "horizon = 0", "horizon: should be greater than 0"),
        ("horizon = 1.0", "horizon = inf", "horizon"),
        ("share = 0.6", "share = -1", "client.a.share"),
        ('name = "b"', 'name = "a"', "client.a: two clients have this name"),
        ("mean = [-1.5]", "mean = [-1.5, 0]", "start.mean has 2 entries"),
        ("mean = [-1.5]", "mean = [-9]", "start.mean: -9 is outside grid.bounds"),
        ("min = 0.0", "min = 3.0", "control.min (3) is greater than control.max (2)"),
        ("[[-3.5, 3.5]]", "[-3.5, 3.5]", "grid.bounds: should hold a [low, high] pair"),
        ("[[-3.5, 3.5]]", "[[3.5, -3.5]]", "grid.bounds: low should be"),
        pytest.param("701", "[" * 30 + "]" * 30, "nested at most 20", id="deep lists"),
        pytest.param("701", "[" * 9000 + "]" * 9000, "nested at most 20", id="very deep lists"),
        pytest.param("points", "points" + ".x" * 900, "nested at most 20", id="deep tables"),
        pytest.param("[grid]", "#" * 10_000_001, "up to 10 MB", id="huge file"),
        ("points = 701", "points = 2", "grid.points"),
        ("points = 701", "points = 70.5", "grid.points"),
        ("[grid]", '[[fault]]\nclient = "c"\ntime = 0.1\nloss = { kind = "quadratic" }\n[grid]', "no client 'c'"),
        ("[grid]", '[[fault]]\nclient = "a"\ntime = 0.1\nlabels = "flipped"\n[grid]', "fault[1].labels"),
        ("[grid]", '[solver]\nobjective = "server"\n[grid]', "solver.objective"),
        ("[grid]", "[training]\nrounds = 7\n[grid]", "horizon is 1, but 7 rounds"),
        ("[grid]", "[training]\nbatch = 1000000000000\n[grid]", "training.batch: should be at most 1,000,000,000 rows"),
        ("[grid]", '[data]\nfile = "t.csv"\n[grid]', "client.a.loss: with [data]"),
    ],
)
def test_a_mistake_exits_2_and_is_named(cli, tmp_path, old, new, message):
    (tmp_path / "game.toml").write_text(SMOOTH.replace(old, new, 1))
    outcome = cli("solve", "game.toml", "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")]
)
def test_a_game_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "game.toml").write_text(SMOOTH.replace('"a"', '"Zürich"'), encoding=encoding, newline=newline)
    assert mfgfl.load_game(tmp_path / "game.toml") == case("smooth", client__a__name="Zürich")


def test_a_table_is_found_beside_its_game_and_its_mistakes_are_named(cli, tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/game.toml").write_text('[data]\nfile = "rows.csv"\nclient = "site"\ntarget = "y"\n')
    (tmp_path / "study/rows.csv").write_text("site,x,y\na,1,2\na,2,3\nb,3,oops\nb,4,1\n")
    outcome = cli("solve", "study/game.toml")
    assert outcome.status == 2
    assert all(part in outcome.err for part in ("line 4", "'y'", "oops"))


@pytest.mark.parametrize("name", example_paths())
def test_the_resolved_game_reloads(name):
    game = mfgfl.load_game(name)
    assert mfgfl.Game(**tomllib.loads(game.to_toml())) == game


def test_settings_reach_names_with_dots_and_can_remove_a_key():
    game = mfgfl.Game(client=[quadratic("St. Luke", 1.0), quadratic("St", 2.0)], grid={"points": 51})
    changed = game.updated({"client.St. Luke.loss.center": 5, "grid.points": None})
    assert [client.loss.center for client in changed.client] == [5, 2]
    assert changed.grid.points is None


def test_numpy_values_are_welcome_and_python_mistakes_are_input_errors():
    assert mfgfl.Start(mean=np.array([1, 2]), std=np.float32(0.5)) == mfgfl.Start(mean=[1.0, 2.0], std=0.5)
    with pytest.raises(mfgfl.InputError, match="Did you mean 'effort'"):
        mfgfl.Cost(efort=1)


def test_a_setting_with_no_effect_is_reported():
    assert "training.proximal is ignored" in mfgfl.solve(case("peer", training__proximal=0.5)).warnings[0]


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: mfgfl.train("game.toml"), "load_game"),
        (lambda: mfgfl.Loss(abs, abs), "by name"),
        (lambda: mfgfl.solve(mfgfl.Game(client=[{"loss": mfgfl.Loss(value=lambda w: w[:, 0])}])), "needs the loss's"),
    ],
)
def test_a_slip_in_python_is_named(slip, message):
    with pytest.raises(mfgfl.InputError, match=message):
        slip()
