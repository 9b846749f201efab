"""Every experiment runs to its end with `--quick`. `.ci/run` does the same for the benchmarks."""

import logging
import runpy
import sys
from pathlib import Path

import pytest

from support import needs_public_data

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = [
    path
    for path in sorted((ROOT / "experiments").rglob("*.py"))
    if "benchmarks" not in path.relative_to(ROOT).parts and "__main__" in path.read_text(encoding="utf-8")
]


def marked(script):
    text = script.read_text(encoding="utf-8")
    return pytest.param(script, id=script.stem, marks=[needs_public_data] * ("chosen.data" in text))


@pytest.mark.slow
@pytest.mark.parametrize("script", [marked(script) for script in SCRIPTS])
def test_an_experiment_prints_its_numbers_and_leaves_the_manuals_figures(script, monkeypatch, capsys, caplog):
    def figures():
        return {path: path.stat().st_mtime_ns for path in (ROOT / "docs" / "figures").iterdir()}

    before = figures()
    caplog.set_level(logging.ERROR, "mfgfl")  # The scripts set this level, and pytest then puts it back.
    monkeypatch.setattr(sys, "argv", [str(script), "--quick"])
    runpy.run_path(str(script), run_name="__main__")
    words = capsys.readouterr().out.split()
    assert any(word[0].isdigit() for word in words)
    assert "nan" not in words
    assert figures() == before
