import re
import threading
import time
from collections import defaultdict
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba.extending import overload

import mfgfl
from mfgfl import progress
from mfgfl.rounding import rounded_text


@pytest.mark.parametrize("is_terminal", [False, True])
def test_long_work_shows_itself_on_standard_error(monkeypatch, capsys, is_terminal):
    monkeypatch.delenv("MFGFL_PROGRESS", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    is_finished = iter([False, False, True])
    progress._display(progress.Progress("Solving [a]", 0.5), lambda seconds: next(is_finished))
    out, err = capsys.readouterr()
    assert out == ""
    assert re.search(r"Solving \[a\].*━" if is_terminal else r"^Solving \[a\] 50%\n$", err)


def test_short_work_shows_nothing_and_leaves_no_thread(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e6)
    before = set(threading.enumerate())
    with progress.showing_progress("Quick"):
        pass
    assert capsys.readouterr() == ("", "")
    assert set(threading.enumerate()) <= before


def test_threads_that_report_out_of_order_never_move_it_backwards():
    work, shown = progress.Progress("Scoring"), []
    for fraction in (0.25, 1.0, 0.5):
        work.advance_to(fraction)
        shown.append(work.fraction)
    assert shown == [0.25, 1.0, 1.0]


def test_a_new_piece_of_work_does_not_begin_at_the_last_ones_end():
    work = progress.Progress("Running FedAvg", 1.0)
    work.label = "Simulating particles"
    assert work.fraction is None
    work.advance_to(0.5)
    assert work.text() == "Simulating particles 50%"


def test_a_solver_that_starts_again_does_not_move_it_backwards():
    work, shown = progress.Progress("Solving"), []
    for residuals in ([1.0], [1.0, 1e-3], [1.0], [1.0, 0.1]):
        work.follow_residuals(residuals, tolerance=1e-4)
        shown.append(work.fraction)
    assert shown == [None, *[pytest.approx(3 / 4)] * 3]
    assert work.label == "Solving: iteration 2, residual 1.0e-01"


def test_it_says_so_while_a_kernel_compiles():
    seen = []

    def probe():
        pass

    with progress.showing_progress("Solving") as work:
        overload(probe)(lambda: seen.append(work.is_compiling) or (lambda: None))
        numba.njit(lambda: probe())()
        assert set(seen) == {True}
        assert not work.is_compiling


def test_a_log_says_once_that_kernels_compile(monkeypatch, capsys):
    monkeypatch.delenv("MFGFL_PROGRESS", raising=False)
    monkeypatch.setattr("rich.console.Console.is_terminal", False)
    monkeypatch.setattr(progress, "_compiling_was_logged", threading.Event())
    for label in ("Solving", "Comparing"):
        work = progress.Progress(label)
        work.note_compiling(True)
        is_finished = iter([False, False, False, True])
        progress._display(work, lambda seconds, is_finished=is_finished: next(is_finished))
    assert capsys.readouterr().err.splitlines() == [progress.COMPILING, *["Solving"] * 2, *["Comparing"] * 2]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize(("seconds", "left"), [(10, "30 s"), (200, "10 min"), (6000, "5.0 h")])
def test_the_time_left_follows_the_pace_and_ignores_what_was_done_before(clock, seconds, left):
    work = progress.Progress("Training")
    work.advance_to(0.5)
    assert work.text() == "Training 50%"
    clock.now = seconds
    work.advance_to(0.625)
    assert work.text() == f"Training 62%, about {left} left"
    clock.now = 5 * seconds
    assert work.text() == "Training 62%"


def test_compiling_does_not_count_in_the_pace(clock):
    work = progress.Progress("Training")
    work.advance_to(0.0)
    work.note_compiling(True)
    clock.now = 100
    work.note_compiling(False)
    work.advance_to(0.25)
    clock.now = 104
    work.advance_to(0.5)
    assert work.seconds_left() == 8


def test_unfinished_work_never_shows_100_percent():
    assert [progress.Progress("A", share).text() for share in (0.29, 0.996, 1)] == ["A 29%", "A 99%", "A 99%"]


@pytest.fixture
def shares(monkeypatch):
    """Each share that is reported, under the first word of its label."""
    reported = defaultdict(list)
    advance_to = progress.Progress.advance_to

    def record(work, fraction, label=None):
        advance_to(work, fraction, label)
        reported[work.label.split()[0]].append(work.fraction)

    monkeypatch.setattr(progress.Progress, "advance_to", record)
    return reported


def test_baselines_advance_through_their_tuning_and_their_fresh_runs(shares):
    game = mfgfl.load_game("server_plan", {"training.rounds": 3})
    contenders = len(mfgfl.baselines(mfgfl.solve(game), seeds=2).contenders)
    assert shares["Tuning"][0] == 0
    assert shares["Tuning"][-1] > 0.8
    assert np.diff(shares["Tuning"]).max() < 1 / contenders
    assert shares["Running"] == [(done + 1) / contenders for done in range(contenders)]


def test_a_sweep_of_forecasts_advances_within_its_only_run(shares):
    def gradient(weights):
        time.sleep(0.002)  # The run must outlast several of the sweep's looks at it.
        return weights - 1

    loss = mfgfl.Loss(value=lambda weights: ((weights - 1) ** 2).sum(axis=1) / 2, gradient=gradient)
    game = mfgfl.Game(client=[{"loss": loss}], training={"rounds": 10, "local_steps": 2})
    mfgfl.sweep(game, {"training.seed": [0]}, verb="forecast")
    assert (shares["Finished"][0], shares["Finished"][-1]) == (0, 1)
    assert any(0 < share < 1 for share in shares["Finished"])


@pytest.mark.parametrize(("value", "text"), [(104.0, "100"), (99.7, "100"), (1234.5, "1,200"), (0.0123, "0.012")])
def test_seconds_have_no_exponent(value, text):
    assert rounded_text(value) == text
