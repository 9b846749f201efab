"""The example app, with Flower's own loop in one process."""

import importlib
import shutil
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr import app
from flwr.clientapp import ClientApp

from tools.snippets import ROOT

APP = ROOT / "examples" / "flower"
RUN_CONFIG = tomllib.loads((APP / "pyproject.toml").read_text("utf-8"))["tool"]["flwr"]["app"]["config"]


def example_apps():
    """From a copy of the app's files beside `rates.json`, which they read when they are imported."""
    shutil.copytree(APP, Path.cwd(), dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        modules = [importlib.import_module(name) for name in ("server_app", "client_app", "task")]
    return [sys.modules.pop(module.__name__) for module in modules][:2]


def write_table(rows):
    parts = (pd.DataFrame(x, columns=list("uvw")).assign(farm=name, y=y) for name, (x, y) in rows.items())
    pd.concat(parts).to_csv("farms.csv", index=False)


class LocalGrid:
    """Hands each message to a ClientApp, and turns an exception into a reply, as a SuperNode does.

    The nodes' ids run against the order of the clients.
    """

    def __init__(self, names):
        self.configs = {100 - index: {"name": name} for index, name in enumerate(names)}
        self.sent = []
        self.states = defaultdict(app.RecordDict)
        self.server, self.client = (module.app for module in example_apps())

    def get_node_ids(self):
        return list(self.configs)

    def send_and_receive(self, messages, timeout=None):
        for message in messages:
            self.sent.append(message)
            node = message.metadata.dst_node_id
            try:
                yield self.client(message, app.Context(1, node, self.configs[node], self.states[node], RUN_CONFIG))
            except Exception as error:
                yield app.Message(app.Error(2, f"{type(error)}:<'{error}'>"), reply_to=message)


def run_on(grid):
    grid.server(grid, app.Context(1, 0, {}, app.RecordDict(), RUN_CONFIG))
    state = torch.load("model.pt")
    assert state["weight"].dtype == torch.float32
    return np.append(state.get("bias", []), state["weight"])


def deployed(rows):
    write_table(rows)
    return run_on(LocalGrid(rows))


def client_that_sends(change, rows=1):
    """It has no query function."""
    client = ClientApp()

    @client.train()
    def train(message, context):
        arrays = app.ArrayRecord(change(message.content["arrays"].to_torch_state_dict()))
        metrics = app.MetricRecord({"num-examples": rows})
        return app.Message(app.RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    return client


def zeros():
    return app.ArrayRecord({"weight": torch.zeros(1, 3), "bias": torch.zeros(1)})
