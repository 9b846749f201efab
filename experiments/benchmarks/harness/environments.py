"""The peers' own virtual environments, which are made on first use."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.options import BENCHMARKS

_REQUIREMENTS = {
    "jax": ["jax==0.10.*", "flwr==1.42.*"],
    "mfglib": ["mfglib==0.3.*", "opt_einsum", "torch==2.13.0"],
    "mfgsolver": ["mfgsolver==0.4.4", "numpy<2"],
    "optuna": ["optuna==5.1.*"],
}


def borrow_packages(name: str) -> None:
    """Make an environment importable here. It goes last, so that mfgfl keeps its own NumPy."""
    sys.path.append(sysconfig.get_path("purelib", "venv", {"base": str(_installed(name))}))


def ask_peer(name: str, request: dict[str, Any]) -> dict[str, Any]:
    """Run peers/NAME_game.py in its environment. It reads JSON, and its last line is JSON."""
    command = [_installed(name) / "bin" / "python", "-m", f"peers.{name}_game", json.dumps(request)]
    return json.loads(subprocess.check_output(command, cwd=BENCHMARKS, text=True).splitlines()[-1])


def _installed(name: str) -> Path:
    folder = BENCHMARKS / ".venv" / name
    stamp, wanted = folder / "installed.txt", " ".join([sys.implementation.cache_tag, *_REQUIREMENTS[name]])
    with FileLock(folder.with_suffix(".lock")):  # A quick run has two benchmarks at work.
        if not (stamp.is_file() and stamp.read_text() == wanted):
            print(f"Installing {wanted} into {folder}", file=sys.stderr)
            venv.create(folder, symlinks=True, with_pip=True, clear=True)
            install = [folder / "bin" / "pip", "install", "--quiet", "--no-compile", *_REQUIREMENTS[name]]
            subprocess.run(install, stdout=sys.stderr, check=True)
            stamp.write_text(wanted)
    return folder
