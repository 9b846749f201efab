"""The example app under a real `flwr run`, by the manual's commands, on 127.0.0.1."""

import contextlib
import os
import re
import shutil
import signal
import socket
import sysconfig
import time

import numpy as np
import psutil
import pytest

import mfgfl
from tools.snippets import ROOT, blocks, copied_file

PAGE = ROOT / "docs" / "deploying.md"
APP = ROOT / "examples" / "flower"
# Only a hang takes so long.
PATIENCE = 1200
FARMS = """farm,rain,soil,yield
Marsh,1,clay,2.0
Marsh,4,sand,3.5
Marsh,2,sand,1.0
Hill,7,clay,6.0
Hill,3,clay,4.5
"""


def printed(language):
    (body,) = (block["body"] for block in blocks(PAGE) if block["language"] == language and not copied_file(block))
    return body


def with_free_ports(*texts):
    port = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=--port ))\d+")
    with contextlib.ExitStack() as held:
        free = {
            number: str(held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])
            for number in set(port.findall("".join(texts)))
        }
    return [port.sub(lambda number: free[number[0]], text) for text in texts]


def run_to_the_end(script, folder, environment):
    """Gives the output, and the hosts that were listened on. No process that the script began outlives it."""
    log = folder / "log.txt"
    started, hosts = set(), set()
    with log.open("w") as output:
        shell = psutil.Popen(
            ["bash", "-c", script], cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    deadline = time.monotonic() + PATIENCE
    try:
        while shell.poll() is None:
            assert time.monotonic() < deadline, log.read_text()
            with contextlib.suppress(psutil.Error):
                for process in shell.children(recursive=True):
                    started.add(process)
                    connections = process.net_connections()
                    hosts |= {own.laddr.ip for own in connections if own.status == psutil.CONN_LISTEN}
            time.sleep(0.5)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        for process in started:  # Any that left the shell's group.
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        shell.wait()
    return log.read_text(), hosts


def test_the_manual_shows_the_apps_very_files():
    shown = {copied_file(block): block["body"] for block in blocks(PAGE) if copied_file(block)}
    assert shown == {path: path.read_text("utf-8") for path in [*APP.glob("*.py"), APP / "pyproject.toml"]}


@pytest.mark.parametrize(
    "changes",
    [{}, {"privacy": {"clip": 0.1, "noise_multiplier": 0.0, "delta": 1e-5}, "training.sampling": "poisson"}],
    ids=["plain", "clipped"],
)
def test_a_superlink_and_two_supernodes_end_where_train_does(tmp_path, changes):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    pytest.importorskip("flwr", reason="Flower is not installed")
    (tmp_path / "farms.csv").write_text(FARMS)
    game = mfgfl.Game(
        data={"file": tmp_path / "farms.csv", "client": "farm", "target": "yield"},
        training={
            "rounds": 3,
            "local_steps": 2,
            "step": 0.05,
            "batch": "all",
            "sampling": "size",
            "averaging": "uniform",
        },
        dynamics={"aggregation": "rounds"},
        control={"shape": "scalar", "server": True},
        solver={"objective": "server"},
    ).updated(changes)
    plan = mfgfl.solve(game)
    plan.save(tmp_path / "plan.h5")
    shutil.copytree(APP, tmp_path / "flower")
    commands = "\n".join(line for line in printed("sh").splitlines() if not re.search("Vale|Ridge|Cove", line))
    commands, connection = with_free_ports(commands, printed("toml"))
    home = tmp_path / "flwr"
    home.mkdir()
    (home / "config.toml").write_text(connection)
    environment = os.environ | {
        "FLWR_HOME": str(home),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }

    output, hosts = run_to_the_end(commands, tmp_path, environment)

    assert (tmp_path / "model.pt").exists(), output
    state = torch.load(tmp_path / "model.pt")
    run = mfgfl.train(game, plan)
    expected = run.server[-1]
    np.testing.assert_allclose(np.append(state["bias"], state["weight"]), expected, atol=1e-5, rtol=0)
    assert np.abs(expected).min() > 0.01
    assert hosts == {"127.0.0.1"}
    due = ["The features are standardised", "This plan clips, but adds no noise"] if changes else []
    assert output.count("Warning:") == len(due)
    assert all(f"Warning: {text}" in output for text in due)
    assert not changes or run.clipped_share.max() > 0
