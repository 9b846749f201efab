"""A wheel and a git URL, each installed outside the checkout, run the README's command."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_prints_the_readmes_output(source, tmp_path, monkeypatch):
    """The dependencies are this environment's. Everything of mfgfl comes from the copy."""
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this copy is no git repository")
    pip, target = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([*pip, "install", "--no-deps", "--target", target, package], check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(target))
    where = [sys.executable, "-c", "import mfgfl, mfgfl_solvers as s; print(mfgfl.__file__, s.__file__)"]
    assert subprocess.check_output(where, text=True).count(str(target)) == 2

    arguments, shown = re.search(
        r"bin/mfgfl (.*)\n```\n\n```text\n(.{40})", (ROOT / "README.md").read_text("utf-8")
    ).groups()
    output = subprocess.check_output([sys.executable, target / "bin" / "mfgfl", *arguments.split()], text=True)
    assert output.startswith(shown)
    assert "Real FedAvg matches" in " ".join(output.split())
    assert (tmp_path / arguments.split()[-1]).stat().st_size
