import errno
import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray

import mfgfl
from support import case, quadratic

ODD_NAMES = ("a/b $x^{2$ [red]", "=Ωmega 病院")


@pytest.fixture(scope="module")
def results():
    clients = [quadratic(ODD_NAMES[0], [1.0, 0.0]), quadratic(ODD_NAMES[1], [0.0, 1.0])]
    game = mfgfl.Game(
        client=clients, start={"std": 0.3}, dynamics={"noise": 0.4}, grid={"points": [31, 27], "saved_times": 6}
    )
    grid = mfgfl.solve(game, estimate_error=True)
    in_rounds = game.updated({"dynamics": {"aggregation": "rounds", "noise": 0.1}, "training.rounds": 2})
    return {
        "grid": grid,
        "coupled": mfgfl.solve(game.updated({"dynamics.noise": [[0.4, 0.0], [0.1, 0.4]]})),
        "social": mfgfl.solve(game.updated({"solver.objective": "social"})),
        "schedule": mfgfl.solve(in_rounds.updated({"solver.engine": "schedule", "grid": {}})),
        "comparison": mfgfl.compare(grid, particles=500, replicas=200),
        "rounds": mfgfl.compare(mfgfl.solve(in_rounds), particles=500, replicas=200),
    }


@pytest.fixture
def saved(results, tmp_path):
    results["comparison"].save(tmp_path / "result.h5")
    return tmp_path / "result.h5"


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("kind", ["grid", "coupled", "social", "schedule", "comparison", "rounds"])
def test_load_returns_what_was_saved_and_it_can_be_drawn(results, kind, tmp_path):
    results[kind].save(tmp_path / "result.h5")
    loaded = mfgfl.load(tmp_path / "result.h5")
    assert loaded == results[kind]
    assert loaded.summary() == results[kind].summary()
    assert loaded.game == results[kind].game
    assert all(name in repr(loaded) for name in ODD_NAMES)
    figure = loaded.plot()
    figure.draw_without_rendering()
    assert r"a/b \$x^{2\$ [red]" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_xarray_sees_the_named_dimensions(saved, results):
    with xarray.open_datatree(saved) as tree:
        assert set(tree.children) == {"equilibrium", "by_weight", "particles", "fedavg", "comparison"}
        assert (tree.attrs["format_version"], tree.attrs["mfgfl_version"]) == (1, mfgfl.__version__)
        equilibrium = tree["equilibrium"]
        expected = {
            "mean": "time type parameter", "std": "time type parameter", "mean_rate": "time type parameter",
            "server": "time parameter", "mean_gradient": "time parameter", "risk": "time", "cost": "type",
            "residual": "iteration", "value": "time type w1 w2", "density": "time type w1 w2",
            "policy": "time type parameter w1 w2",
        }  # fmt: skip
        assert {name: " ".join(equilibrium[name].dims) for name in expected} == expected
        density = equilibrium["density"].sel(type=ODD_NAMES[1])
        np.testing.assert_allclose(density.integrate(["w1", "w2"]), 1, atol=1e-4)
        assert tree["particles"]["distance"].max() == results["comparison"].particles.distance


@pytest.mark.parametrize("kind", ["grid", "social"])
def test_a_loaded_result_compares_as_the_live_one_does(results, kind, tmp_path):
    results[kind].save(tmp_path / "result.h5")
    live, loaded = (
        mfgfl.compare(own, particles=500, replicas=200) for own in (results[kind], mfgfl.load(tmp_path / "result.h5"))
    )
    assert loaded == live


def test_callables_must_be_passed_again_and_be_the_same(tmp_path):
    def game(center):
        loss = mfgfl.Loss(value=lambda w: np.cosh(w[:, 0] - center), gradient=lambda w: np.sinh(w - center))
        return case("peer", grid__points=201).updated({"client.all.loss": loss})

    mfgfl.solve(game(1.0)).save(tmp_path / "result.h5")
    loaded = mfgfl.load(tmp_path / "result.h5")
    with pytest.raises(mfgfl.InputError, match="game=game"):
        mfgfl.compare(loaded)
    with pytest.raises(mfgfl.InputError, match="not those"):
        mfgfl.compare(loaded, game=game(-0.5))
    comparison = mfgfl.compare(loaded, game=game(1.0), particles=5000, replicas=0)
    assert comparison.particles.agrees
    assert comparison.warnings == ()


def test_a_changed_table_is_noticed(tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("site,y\na,1\na,2\nb,0\n")
    data = {"file": table, "client": "site", "target": "y", "features": []}
    mfgfl.solve(mfgfl.Game(data=data, dynamics={"noise": 0.3})).save(tmp_path / "result.h5")
    table.write_text("site,y\na,1\na,3\nb,0\n")
    with pytest.raises(mfgfl.InputError, match="SHA-256"):
        mfgfl.compare(mfgfl.load(tmp_path / "result.h5"))


def test_no_flipped_byte_reads_back_as_another_result(tmp_path):
    path, original = tmp_path / "result.h5", mfgfl.solve(case("peer", grid__points=61, grid__saved_times=3))
    original.save(path)
    content, refused = path.read_bytes(), 0
    for place in [*np.random.default_rng(0).integers(len(content), size=120), content.index(b"quadratic")]:
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x10]) + content[place + 1 :])
        try:
            assert mfgfl.load(path) == original
        except mfgfl.InputError:
            refused += 1
    assert refused > 30


@pytest.mark.parametrize("length", [0, 100, 20_000, -1])
def test_a_truncated_file_is_refused(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(mfgfl.InputError, match="damaged"):
        mfgfl.load(saved)


def test_a_newer_format_and_a_strangers_file_are_named(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(mfgfl.InputError, match=r"version 2.*Upgrade"):
        mfgfl.load(saved)
    h5py.File(saved, "w").close()
    with pytest.raises(mfgfl.InputError, match="not a result"):
        mfgfl.load(saved)


def test_a_full_disk_leaves_the_old_file_and_no_litter(saved, results, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(mfgfl.InputError, match="No space"):
        results["grid"].save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_a_kill_during_a_write_leaves_the_old_file(saved):
    script = """
import os, sys, mfgfl
os.fsync = lambda _: os.kill(os.getpid(), 9)
mfgfl.load(sys.argv[1]).equilibrium.save(sys.argv[1])
"""
    before = saved.read_bytes()
    assert subprocess.run([sys.executable, "-c", script, saved], check=False).returncode == -signal.SIGKILL
    assert saved.read_bytes() == before


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot replace an open file")
def test_a_reader_keeps_its_file_while_a_new_one_is_saved(saved, results):
    with h5py.File(saved) as reader:
        results["schedule"].save(saved)
        np.testing.assert_array_equal(reader["equilibrium/density"], results["grid"].density)
    assert mfgfl.load(saved) == results["schedule"]


def test_every_text_of_every_group_has_a_checksum(tmp_path):
    plan = mfgfl.solve(
        mfgfl.Game(
            client=[quadratic("a", [1.0]), quadratic("b", [-1.0])],
            dynamics={"aggregation": "rounds", "noise": 0.1},
            training={"rounds": 2},
            solver={"engine": "schedule"},
        )
    )
    path, groups = tmp_path / "result.h5", set()
    for result in mfgfl.compare(plan, particles=200, replicas=20, players=2), mfgfl.forecast(plan.game, check=10):
        result.save(path)
        with h5py.File(path) as file:
            texts = [own.name for group in file.values() for own in group.values() if own.dtype == object and own.size]
        for name in texts:
            result.save(path)
            with h5py.File(path, "r+") as file:
                file[name][0] = "damaged"
            with pytest.raises(mfgfl.InputError, match="checksum"):
                mfgfl.load(path)
            groups.add(name.split("/")[1])
    assert groups >= {"equilibrium", "normal_clouds", "deviation", "forecast"}
