"""`training.cohort`, wherever `training.fraction` counts."""

import json

import numpy as np
import pytest

import mfgfl
from mfgfl.warnings import Code


@pytest.mark.parametrize("sampling", ["uniform", "size", "size_without_replacement"])
def test_a_cohort_trains_that_many_clients_as_the_equal_fraction_does(small_game, sampling):
    keys = {"sampling": sampling, "averaging": "uniform", "local_steps": 3}
    run = mfgfl.train(small_game(cohort=2, **keys))
    assert np.diff(run.steps_so_far).tolist() == [2 * 3] * 6
    assert run.warnings == ()
    np.testing.assert_array_equal(run.server, mfgfl.train(small_game(fraction=2 / 6, **keys)).server)


def test_a_cohort_is_stored_and_each_key_replaces_the_other(tmp_path):
    game = mfgfl.load_game("joint_plan", {"training.cohort": 2})
    mfgfl.train(game).save(tmp_path / "run.h5")
    assert mfgfl.load(tmp_path / "run.h5").game.training.cohort == 2
    assert game.updated({"training.fraction": 0.5}).training.cohort is None


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"cohort": 7}, "7 is more than the 6 clients"),
        ({"cohort": 2, "fraction": 0.5}, "not both"),
        ({"cohort": 0}, "training.cohort"),
        ({"cohort": 0.5}, "training.cohort"),
        ({"score_every": 0}, "training.score_every"),
    ],
)
def test_an_impossible_count_is_refused(small_game, training, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.train(small_game(**training))


def test_pooled_training_says_that_it_has_no_cohort(small_game):
    run = mfgfl.train(small_game(algorithm="centralized", cohort=3))
    assert run.warnings == ("training.cohort is ignored: centralized training pools all rows.",)


def test_an_exported_plan_has_the_cohorts_share(small_game, tmp_path):
    game = small_game(cohort=3, rounds=2, game={"control": {"server": True}, "solver": {"objective": "server"}})
    mfgfl.export(mfgfl.solve(game.updated({"dynamics.aggregation": "rounds"})), tmp_path / "rates.json")
    rates = json.loads((tmp_path / "rates.json").read_text())
    assert (rates["cohort"], rates["fraction"]) == (3, 0.5)


@pytest.mark.parametrize(("cohort", "warns"), [(3, True), (6, False)])
def test_a_plan_for_all_clients_warns_of_a_smaller_cohort(small_game, cohort, warns):
    tables = {"solver": {"objective": "server", "engine": "schedule"}, "dynamics": {"aggregation": "rounds"}}
    assert (
        Code.PLANNED_FOR_ALL in mfgfl.solve(small_game(cohort=cohort, rounds=2, game=tables)).warning_codes
    ) == warns
