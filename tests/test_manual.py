"""Every snippet of the manual runs, page by page, in an empty folder."""

import doctest
import importlib
import inspect
import re
import shlex
from pathlib import Path

import pytest

import mfgfl
from mfgfl.game.section import Section

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<body>.*?)```", re.DOTALL)


def snippets(page):
    blocks = BLOCK.finditer(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block["language"] != "text" and block["note"] != "tested-elsewhere"]


def run_command(cli, line):
    command, _, target = line.partition(" > ")
    program, *arguments = shlex.split(command, comments=True)
    assert program == "mfgfl"
    outcome = cli(*arguments)
    assert outcome.status == 0, outcome.err
    if target:
        Path(target).write_text(outcome.out, encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_a_pages_snippets_run(page, cli):
    names = {"__name__": "snippet"}
    for block in snippets(page):
        assert block["language"] in ("python", "sh", "toml")
        if block["language"] == "python":
            exec(block["body"], names)
        elif block["language"] == "sh":
            for line in filter(None, block["body"].replace("\\\n", " ").splitlines()):
                run_command(cli, line)
        else:
            path = Path((block["note"] or "snippet.toml").removeprefix("file: "))
            path.write_text(block["body"], encoding="utf-8")
            mfgfl.load_game(path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_key_is_in_the_reference():
    reference = "".join(
        (ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("game-file.md", "data.md", "training.md")
    )
    public = [getattr(mfgfl, name) for name in mfgfl.__all__ if name != "Loss"]
    keys = {key for own in public if inspect.isclass(own) and issubclass(own, Section) for key in own.model_fields}
    assert {key for key in keys if not re.search(rf"[`.\[]{key}[`\] ]", reference)} == set()


def test_the_docstrings_examples_hold(cli):
    modules = {importlib.import_module(getattr(mfgfl, name).__module__) for name in mfgfl.__all__}
    outcomes = [doctest.testmod(module) for module in modules]
    assert sum(outcome.attempted for outcome in outcomes) > 10
    assert not any(outcome.failed for outcome in outcomes)
