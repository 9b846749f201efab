"""Running the snippets of a page of the manual, in the working directory."""

import contextlib
import io
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import mfgfl
from mfgfl.cli.app import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<body>.*?)```", re.DOTALL)


def blocks(page: Path) -> list[re.Match[str]]:
    return list(_BLOCK.finditer(page.read_text(encoding="utf-8")))


def copied_file(block: re.Match[str]) -> Path | None:
    """The file of the repository that the block shows, if its note names one."""
    note = block["note"] or ""
    return ROOT / note.removeprefix("copy of ") if note.startswith("copy of ") else None


def snippets(page: Path) -> list[re.Match[str]]:
    skipped = ["tested-elsewhere", *["needs-torch"] * (find_spec("torch") is None)]
    runnable = (block for block in blocks(page) if block["language"] != "text" and not copied_file(block))
    return [block for block in runnable if block["note"] not in skipped]


def run_page(page: Path) -> None:
    names = {"__name__": "snippet"}
    for block in snippets(page):
        assert block["language"] in ("python", "sh", "toml")
        if block["language"] == "python":
            exec(block["body"], names)
        elif block["language"] == "sh":
            for line in filter(None, block["body"].replace("\\\n", " ").splitlines()):
                run_command(line)
        else:
            path = Path((block["note"] or "snippet.toml").removeprefix("file: "))
            path.write_text(block["body"], encoding="utf-8")
            mfgfl.load_game(path)


def run_command(line: str) -> str:
    command, _, target = line.partition(" > ")
    program, *arguments = shlex.split(command, comments=True)
    assert program == "mfgfl"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            main(arguments)
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"`{line}` ended with the status {stop.code}.") from None
    if target:
        Path(target).write_text(output.getvalue(), encoding="utf-8")
    return output.getvalue()
