import re
import threading

import numba
import pytest
from numba.extending import overload

from mfgfl import progress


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
    assert work.shown() == ("Simulating particles", 0.5)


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
        overload(probe)(lambda: seen.append(work.shown()) or (lambda: None))
        numba.njit(lambda: probe())()
        assert set(seen) == {(progress.COMPILING, None)}
        assert work.shown() == ("Solving", None)
