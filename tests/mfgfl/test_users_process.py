"""The verbs leave the settings of the user's process as they found them."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

VERBS = """
import mfgfl
game = mfgfl.load_game("clinics", {"training.rounds": 2, "horizon": None})
mfgfl.train(game).plot()
mfgfl.forecast(game, check=2)
mfgfl.sweep(game, {"training.seed": [0]}, verb="train")
"""
SETTINGS = """
import logging, multiprocessing, os, random, signal, sys
import matplotlib, numpy
import mfgfl.api

def settings():
    return [
        multiprocessing.get_start_method(allow_none=True),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        sys.unraisablehook,
        dict(os.environ),
        logging.getLogger().handlers[:],
        random.getstate(),
        numpy.random.get_state()[1].tolist(),
        numpy.geterr(),
        dict(dict.items(matplotlib.rcParams)),
    ]
"""


def output_of(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).strip()


def test_the_start_method_signals_and_random_states_are_left_alone():
    changed = "print([now for then, now in zip(before, settings()) if then != now])"
    assert output_of(f"{SETTINGS}\nbefore = settings()\n{VERBS}\n{changed}") == "[]"


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_pytorch_keeps_its_threads():
    script = f"import torch\ntorch.set_num_threads(1)\ntorch.get_num_threads()\n{VERBS}\nprint(torch.get_num_threads())"
    assert output_of(script) == "1"
