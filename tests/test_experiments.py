"""Every experiment prints the right numbers with `--quick`. `.ci/run` runs the benchmarks likewise."""

import ast
import logging
import runpy
import sys
from pathlib import Path

import pytest

import experiment_checks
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


def asserts_for_itself(script):
    return any(isinstance(node, ast.Assert) for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_every_experiment_has_a_check(script):
    assert hasattr(experiment_checks, script.stem) or asserts_for_itself(script)


@pytest.mark.slow
@pytest.mark.parametrize("script", [marked(script) for script in SCRIPTS])
def test_an_experiment_prints_the_right_numbers_and_leaves_the_manuals_figures(script, monkeypatch, capsys, caplog):
    def figures():
        return {path: path.stat().st_mtime_ns for path in (ROOT / "docs" / "figures").iterdir()}

    before = figures()
    caplog.set_level(logging.ERROR, "mfgfl")  # The scripts set this level, and pytest then puts it back.
    monkeypatch.setattr(sys, "argv", [str(script), "--quick"])
    runpy.run_path(str(script), run_name="__main__")
    output = capsys.readouterr().out
    assert "nan" not in output.split()
    if check := getattr(experiment_checks, script.stem, None):
        check(output)
    assert figures() == before
