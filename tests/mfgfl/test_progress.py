import re
import threading

import pytest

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
