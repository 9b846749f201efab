"""Redraw the figures that the manual's own snippets make: `python -m tools.figures`."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from tools.snippets import PAGES, ROOT, run_page, snippets

for page in PAGES:
    shown = re.findall(r"figures/([\w-]+\.png)", page.read_text(encoding="utf-8"))
    if drawn := [name for name in shown if any(name in block["body"] for block in snippets(page))]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run_page(page)
            for name in drawn:
                shutil.copy(Path(name), ROOT / "docs" / "figures")
