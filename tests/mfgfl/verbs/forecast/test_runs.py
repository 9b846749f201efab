"""The number of real runs, and their progress."""

import numpy as np
import pytest

import mfgfl
from mfgfl.training.scoring import Scorer
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.forecast.laws import make_runs
from mfgfl.warnings import Code


def test_runs_sets_the_number_of_real_runs(cli):
    summary = cli("forecast", "clinics", "--set", "training.algorithm=scaffold", "--runs", 3, "--json").json
    game = mfgfl.load_game("clinics", {"training.algorithm": "scaffold"})
    seeds = np.random.default_rng([game.training.seed, 2]).integers(2**53, size=3).tolist()
    finals = [mfgfl.train(game.updated({"training.seed": seed})).final_risk for seed in seeds]
    assert (summary["method"], summary["runs"]) == ("runs", 3)
    assert summary["final_risk"] == pytest.approx(np.mean(finals), rel=1e-12)


def test_runs_that_the_closure_does_not_need_are_named():
    found = mfgfl.forecast(mfgfl.load_game("clinics"), runs=5)
    assert (found.method, found.warning_codes) == ("moments", (Code.IGNORED_SETTING,))


@pytest.mark.parametrize(
    ("runs", "message"), [(1, "at least 2"), (0, "at least 2"), (2.5, "whole"), (10**13, "--runs")]
)
def test_an_impossible_number_of_runs_is_refused(runs, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.forecast(mfgfl.load_game("clinics", {"training.algorithm": "scaffold"}), runs=runs)


def test_where_scoring_is_slow_the_share_follows_the_runs_scored(monkeypatch):
    trainer = Trainer(mfgfl.load_game("clinics"))
    shares = []
    share_before_scoring = []
    risk = Scorer.risk

    def noted_risk(scorer, path):
        share_before_scoring.extend(shares[-1:])
        return risk(scorer, path)

    monkeypatch.setattr(Scorer, "seconds_per_model", lambda scorer: 100.0)
    monkeypatch.setattr(Scorer, "risk", noted_risk)
    make_runs(trainer, trainer.schedule(None), np.arange(4), shares.append, with_drift=False)
    assert share_before_scoring[-3:] == pytest.approx([1 / 4, 2 / 4, 3 / 4], abs=1e-3)
    assert shares[-1] == 1
