import numpy as np
import pytest
import xarray

import mfgfl
from mfgfl.figures.style import save_figure

NAME = "a/$b$ 北京"
CENTERS, STEPS, ROUNDS = [[1.0], [2.0, 3.0]], [0.1, 0.001, 0.01, 1e6], [1, 3]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gradient descent on a quadratic, with one or two weights and one or three rounds. The last step diverges."""
    game = mfgfl.Game(client=[{"name": NAME, "loss": {"kind": "quadratic"}}], training={"local_steps": 2})
    over = {f"client.{NAME}.loss.center": CENTERS, "training.step": np.array(STEPS), "training.rounds": ROUNDS}
    path = tmp_path_factory.mktemp("sweep") / "s.h5"
    return mfgfl.sweep(game, over, verb="train", output=path), path


def expected_servers():
    centers = np.array([[1.0, np.nan], [2.0, 3.0]])
    travelled = 1 - (1 - np.array([*STEPS[:3], np.nan])[:, None]) ** (2 * np.array(ROUNDS))
    return centers[:, None, None, :] * travelled[None, :, :, None]


def test_runs_of_different_shapes_stack_with_gaps(saved):
    sweep, _ = saved
    np.testing.assert_allclose(sweep["final_server"], expected_servers(), rtol=1e-12)
    np.testing.assert_allclose(sweep["risk"][0, 0, 0], [0.5, 0.5 * 0.9**4, np.nan, np.nan])
    assert [run["diverged"] for run in sweep.failures] == [True] * 4


def test_the_file_loads_whole_and_opens_in_xarray(saved):
    sweep, path = saved
    assert mfgfl.load(path) == sweep
    with xarray.open_datatree(path, engine="h5netcdf") as tree:
        server = tree["sweep"]["final_server"]
        assert server.dims == ("client.a%2F$b$ 北京.loss.center", "training.step", "training.rounds", "parameter")
        assert server[server.dims[0]].values.tolist() == ["[1.0]", "[2.0, 3.0]"]
        np.testing.assert_allclose(server.sel({"training.step": 0.01}), expected_servers()[:, 2], rtol=1e-12)
        assert tree["sweep"]["client"].values.tolist() == [NAME]
        assert tree["sweep"]["failed"].sum() == 4


@pytest.mark.parametrize("part", ["text", "number"])
def test_damage_is_noticed(saved, tmp_path, part):
    sweep, path = saved
    wanted = b'"final_risk": ' if part == "text" else sweep["final_server"][0, 0, 0, :1].tobytes()
    (tmp_path / "damaged.h5").write_bytes(path.read_bytes().replace(wanted, wanted[:2] + b"?" + wanted[3:], 1))
    with pytest.raises(mfgfl.InputError, match="damaged"):
        mfgfl.load(tmp_path / "damaged.h5")


def test_the_figure_puts_the_first_numeric_key_on_a_sorted_log_axis(saved, tmp_path):
    sweep, _ = saved
    axes = sweep.plot("final_server").axes[0]
    assert (axes.get_xlabel(), axes.get_xscale()) == ("training.step", "log")
    np.testing.assert_allclose(axes.lines[0].get_xydata()[:3], [[s, 1 - (1 - s) ** 2] for s in sorted(STEPS)[:3]])
    assert axes.lines[1].get_xdata().tolist() == [1e6]  # The mark of the failure.
    for kind in ("overview", "risk"):
        save_figure(sweep.plot(kind), tmp_path / "figure.png")
    with pytest.raises(mfgfl.InputError, match="Did you mean 'final_risk'"):
        sweep.plot("final_rsk")


def test_types_go_by_name_when_a_whole_table_is_swept(tmp_path):
    near, far = ({"name": name, "loss": {"kind": "quadratic", "center": c}} for name, c in (("near", 1), ("far", 3)))
    game = mfgfl.Game(client=[near], training={"rounds": 1, "local_steps": 1, "step": 0.5})
    over = {"training.step": [1.0], "client": [[far], [near, far]], "training": [{"rounds": 1, "local_steps": 1}]}
    mfgfl.sweep(game, over, verb="train", workers=1, output=tmp_path / "s.h5")
    with xarray.open_datatree(tmp_path / "s.h5", engine="h5netcdf") as tree:
        risk = tree["sweep"]["client_risk"].squeeze()
        assert risk.dims == ("client.*", "client")
        # A step of 1 lands on the mean of the centers: 3, and then 2.
        np.testing.assert_allclose(risk.sel(client=["near", "far"]), [[np.nan, 0], [0.5, 0.5]])
