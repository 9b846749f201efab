import dataclasses
import warnings
from pathlib import Path

import h5py
import pytest
import xarray

import mfgfl
from mfgfl.results.hdf5 import writing_result
from mfgfl.results.record import Record
from mfgfl.results.warning_codes import with_codes
from mfgfl.warnings import Code

FORMAT_1 = Path(__file__).resolve().parents[2] / "stored" / "format_1"
RELEASED_PILING_UP = (
    "cost.effort is 0, or negligible beside this loss, and there is no dynamics.noise. So clients stop dead and pile "
    "up in clouds of no width, which no density resolves. Means and costs hold, but not the spreads. Raise "
    "cost.effort, which is in the loss's units."
)


@pytest.mark.parametrize("kind", ["grid", "schedule", "comparison", "training", "baselines", "sweep"])
def test_codes_stand_beside_the_texts_in_the_summary_and_the_file(kind, tmp_path):
    coded = (Code.PILING_UP("Één."), Code.UNCODED("Two."), Code.DEFAULT_ENGINE("Three."))
    codes = ["piling_up", "uncoded", "default_engine"]
    result = dataclasses.replace(mfgfl.load(FORMAT_1 / f"{kind}.h5"), warnings=coded)
    result.save(tmp_path / "result.h5")
    loaded = mfgfl.load(tmp_path / "result.h5")
    assert [warning.code for warning in loaded.warnings] == codes
    summary = loaded.summary()
    assert (summary["warnings"], summary["warning_codes"]) == (["Één.", "Two.", "Three."], codes)
    assert {type(entry) for entry in summary["warnings"] + summary["warning_codes"]} == {str}
    with xarray.open_datatree(tmp_path / "result.h5") as tree:
        assert tree[result.group_name]["warning_code"].sel(warning="Three.") == "default_engine"


def test_a_file_without_codes_keeps_the_one_that_compare_needs(tmp_path):
    result = dataclasses.replace(mfgfl.load(FORMAT_1 / "grid.h5"), warnings=("Something.", RELEASED_PILING_UP))
    with writing_result(tmp_path / "old.h5", result.origin.game_text, "") as file:
        Record.write(result, file.create_group("equilibrium"))
        assert "warning_code" not in file["equilibrium"]
    mfgfl.load(tmp_path / "old.h5").save(tmp_path / "again.h5")
    for name in ("old.h5", "again.h5"):
        assert mfgfl.load(tmp_path / name).warning_codes == (Code.UNCODED, Code.PILING_UP)


def test_a_code_of_a_later_release_is_read_as_uncoded():
    assert [warning.code for warning in with_codes(["a", "b"], ["not_yet", "piling_up"])] == ["uncoded", "piling_up"]


def test_a_changed_code_is_damage(tmp_path):
    result = dataclasses.replace(mfgfl.load(FORMAT_1 / "grid.h5"), warnings=(Code.PILING_UP("Text."),))
    result.save(tmp_path / "result.h5")
    with h5py.File(tmp_path / "result.h5", "r+") as file:
        file["equilibrium/warning_code"][0] = "default_engine"
    with pytest.raises(mfgfl.InputError, match="damaged"):
        mfgfl.load(tmp_path / "result.h5")


def test_a_sweep_keeps_each_runs_codes_and_codes_its_own_warnings(tmp_path):
    def loss(number):
        def gradient(w):
            warnings.warn(f"Number {number}.", stacklevel=1)
            return w

        return mfgfl.Loss(value=lambda w: (w**2).sum(axis=1) / 2, gradient=gradient)

    game = mfgfl.Game(client=[{"name": "a", "loss": loss(0)}], training={"rounds": 1, "local_steps": 1})
    over = {"client.a.loss": [loss(number) for number in range(6)], "training.step": [0.1, -1]}
    live = mfgfl.sweep(game, over, verb="train", workers=1, output=tmp_path / "s.h5")
    for sweep in (live, mfgfl.load(tmp_path / "s.h5")):
        assert [run.get("warning_codes") for run in sweep.runs] == [["python_warning"], None] * 6
        assert sweep.warning_codes == (*[Code.PYTHON_WARNING] * 5, Code.MORE_WARNINGS, Code.FAILED_RUNS)
