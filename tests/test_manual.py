"""Every snippet of the manual runs, page by page, in an empty folder."""

import doctest
import importlib
import re

import pytest
import typer

import mfgfl
from mfgfl.cli.app import app
from mfgfl.game.data_settings import Dirichlet
from mfgfl.game.training_settings import ALGORITHMS
from tools.reference.commands import meaning
from tools.reference.keys import sections
from tools.reference.markdown import field_docstrings
from tools.reference.pages import reference_pages
from tools.snippets import PAGES, ROOT, run_page, snippets


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_a_pages_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)
    named = re.findall(r"(?:-o|--plot) (\S+)", " ".join(block["body"] for block in snippets(page)))
    assert [name for name in named if not (tmp_path / name).stat().st_size] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_key_has_a_description():
    tables = sections()
    assert {mfgfl.Training, mfgfl.Quadratic, Dirichlet} <= tables.keys()
    meanings = {f"{own.__name__}.{key}": text for own in tables for key, text in field_docstrings(own).items()}
    assert [key for key, text in meanings.items() if not text and not key.endswith(".kind")] == []


def test_every_flag_has_a_description():
    commands = typer.main.get_command(app).commands
    assert [own.name for command in commands.values() for own in command.params if not meaning(command, own)] == []


def test_the_reference_pages_are_those_of_todays_code():
    stale = [path.name for path, text in reference_pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `python -m tools.reference`"


def test_the_docstrings_examples_hold(cli):
    modules = {importlib.import_module(getattr(mfgfl, name).__module__) for name in mfgfl.__all__}
    outcomes = [doctest.testmod(module) for module in modules]
    assert sum(outcome.attempted for outcome in outcomes) > 10
    assert not any(outcome.failed for outcome in outcomes)


def test_every_algorithm_is_in_the_manuals_table():
    page = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    assert [name for name in ALGORITHMS if f"| `{name}` |" not in page] == []
