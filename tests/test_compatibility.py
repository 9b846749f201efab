"""What releases promise: their files keep opening, and their names, arguments, keys and flags stay."""

import inspect
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import typer
import xarray

import mfgfl
from mfgfl.cli.app import app
from mfgfl.game.section import Section

STORED = Path(__file__).resolve().parent / "stored"
RELEASED = json.loads((STORED / "interface.json").read_text(encoding="utf-8"))
FORMAT_1 = {
    "grid": mfgfl.Equilibrium,
    "social": mfgfl.Equilibrium,
    "schedule": mfgfl.Equilibrium,
    "comparison": mfgfl.Comparison,
    "training": mfgfl.TrainingRun,
    "baselines": mfgfl.Baselines,
    "sweep": mfgfl.Sweep,
}
SUMMARIES_0_2_0 = json.loads((STORED / "release_0_2_0" / "summaries.json").read_text(encoding="utf-8"))
# HDF5's own links between datasets and their dimensions, and what a later writer may change.
NOT_CONTENT = {"DIMENSION_LIST", "REFERENCE_LIST", "mfgfl_version"}


def contents(path):
    """Every dataset, dimension and attribute, read without mfgfl."""
    found = {}

    def note(name, item):
        found.update({f"{name}@{key}": item.attrs[key] for key in item.attrs.keys() - NOT_CONTENT})
        if isinstance(item, h5py.Dataset):
            found[name], found[f"{name} dimensions"] = item[()], [list(axis.keys()) for axis in item.dims]

    with h5py.File(path) as file:
        note("", file)
        file.visititems(note)
    return found


def numbers_in(summary, path=""):
    """Each by its place in the summary."""
    if not isinstance(summary, dict | list):
        return {path: summary} if isinstance(summary, int | float) else {}
    items = summary.items() if isinstance(summary, dict) else enumerate(summary)
    return {place: number for key, item in items for place, number in numbers_in(item, f"{path}/{key}").items()}


@pytest.mark.parametrize("kind", FORMAT_1)
def test_a_format_1_file_opens_whole(kind, tmp_path):
    path = STORED / "format_1" / f"{kind}.h5"
    result = mfgfl.load(path)
    assert isinstance(result, FORMAT_1[kind])
    result.save(tmp_path / "again.h5")
    stored, again = contents(path), contents(tmp_path / "again.h5")
    assert stored["@format_version"] == 1
    np.testing.assert_equal({key: again.get(key) for key in stored}, stored)
    assert isinstance(result.game, mfgfl.Game)
    assert set(RELEASED["summaries"][kind]) <= set(result.summary())


@pytest.mark.parametrize("kind", FORMAT_1)
def test_a_format_1_file_is_shown_and_drawn_and_opens_in_xarray(kind, cli):
    path = STORED / "format_1" / f"{kind}.h5"
    assert cli("show", path).out.strip()
    assert cli("plot", path, "-o", "figure.svg").status == 0
    with xarray.open_datatree(path) as tree:
        dimensions = {name for node in tree.subtree for name in node.dims}
    assert dimensions
    assert not any(name.startswith("phony") for name in dimensions)


@pytest.mark.parametrize("kind", SUMMARIES_0_2_0)
def test_a_file_of_release_0_2_0_opens_whole_with_the_numbers_that_it_gave_then(kind, cli, tmp_path):
    path = STORED / "release_0_2_0" / f"{kind}.h5"
    result = mfgfl.load(path)
    result.save(tmp_path / "again.h5")
    stored, again = contents(path), contents(tmp_path / "again.h5")
    np.testing.assert_equal({key: again.get(key) for key in stored}, stored)
    then, now = numbers_in(SUMMARIES_0_2_0[kind]), numbers_in(result.summary())
    assert {key: now.get(key) for key in then} == pytest.approx(then, rel=1e-9, nan_ok=True)
    assert cli("show", path).out.strip()
    assert cli("plot", path, "-o", "figure.svg").status == 0


def test_a_separable_game_that_was_stored_on_one_grid_is_still_compared_scored_and_a_guess():
    result = mfgfl.load(STORED / "release_0_2_0" / "two_weights.h5")
    assert mfgfl.compare(result, particles=2000, replicas=0).particles.cost_agrees
    np.testing.assert_allclose(mfgfl.evaluate(result.game, result).cost, result.cost, atol=1e-4)
    again = mfgfl.solve(result.game, guess=result)
    assert again.policy.shape == result.policy.shape
    np.testing.assert_allclose(again.final_server, result.final_server, atol=5e-3)


def test_a_stored_schedule_still_trains_at_its_own_rates():
    path = STORED / "format_1" / "schedule.h5"
    result = mfgfl.load(path)
    with h5py.File(path) as file:
        rates = file["equilibrium/schedule"][()]
    np.testing.assert_array_equal(mfgfl.train(result.game, result).risk, mfgfl.train(result.game, rates).risk)


@pytest.mark.parametrize("name", ["faulty_high_order", "faulty_entropy"])
def test_a_policy_whose_steps_did_not_land_on_its_fault_is_still_compared_scored_and_a_guess(name):
    result = mfgfl.load(STORED / "format_1" / f"{name}.h5")
    assert (result.stable, result.error_sources) == (None, {})
    assert mfgfl.compare(result, particles=5000, replicas=0).particles.agrees
    score = mfgfl.evaluate(result.game, result)
    again = mfgfl.solve(result.game, guess=result)
    # The stored high-order steps only approximated the fault's time, which scoring now has exactly.
    np.testing.assert_allclose(score.cost, (again if result.scheme == "high_order" else result).cost, atol=1e-4)
    assert score.exploitability < 1e-5
    np.testing.assert_allclose(again.cost, result.cost, atol=2e-3)


def test_the_public_names_are_the_released_ones():
    assert mfgfl.__all__ == RELEASED["names"]


@pytest.mark.parametrize("name", RELEASED["arguments"])
def test_a_function_takes_its_released_arguments_in_their_order(name):
    released, parameters = RELEASED["arguments"][name], inspect.signature(getattr(mfgfl, name)).parameters
    assert list(parameters)[: len(released)] == released
    assert all(added.default is not added.empty for added in list(parameters.values())[len(released) :])


def test_the_games_keys_are_the_released_ones():
    tables = {name: getattr(mfgfl, name) for name in mfgfl.__all__}
    keys = {
        name: sorted(table.model_fields)
        for name, table in tables.items()
        if inspect.isclass(table) and issubclass(table, Section)
    }
    assert keys == RELEASED["keys"]


def test_the_commands_flags_are_the_released_ones():
    commands = typer.main.get_command(app).commands
    flags = {name: [flag for option in command.params for flag in option.opts] for name, command in commands.items()}
    assert {name: sorted(flag for flag in own if flag[0] == "-") for name, own in flags.items()} == RELEASED["flags"]
