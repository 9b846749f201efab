import functools
import pickle
import subprocess
import sys

import pytest

from mfgfl.errors import InputError
from mfgfl.verbs.sweep.packing import code_digest, packed

MODULE = """
import functools

@functools.cache
def center():
    return {center}

def gradient(w):
    return w - center()
"""
SCRIPT = """
import dataclasses, enum, functools, pickle, numpy, mine
from mfgfl.verbs.sweep.packing import code_digest, packed

class Side(enum.Enum):
    LEFT = {center}

@dataclasses.dataclass
class Pull:
    side: Side
    def __call__(self, w):
        return w - self.side.value

def shifted(w, center):
    return w - center[0]

gradients = [
    lambda w: w - {center},
    lambda w: mine.gradient(w),
    mine.gradient,
    Pull(Side.LEFT),
    Pull(Side.LEFT).__call__,
    functools.partial(shifted, center=numpy.array([{center}])),
]
for gradient in gradients:
    print(code_digest(gradient))
    assert pickle.loads(packed(gradient))(0) == -{center}
"""


def test_a_script_run_again_has_the_same_digests_and_a_changed_one_has_none_of_them(tmp_path):
    def digests(center):
        (tmp_path / "mine.py").write_text(MODULE.format(center=center))
        (tmp_path / "script.py").write_text(SCRIPT.format(center=center))
        return subprocess.check_output([sys.executable, "-B", "script.py"], cwd=tmp_path, text=True).split()

    first = digests(1)
    assert len(set(first)) == 6
    assert digests(1) == first
    assert not set(digests(2)) & set(first)


def test_a_cached_function_that_calls_itself_arrives_whole():
    @functools.lru_cache(maxsize=7)
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    sent = pickle.loads(packed(factorial))
    assert (sent(5), sent.cache_info().maxsize) == (120, 7)


def test_what_cannot_be_sent_is_refused():
    numbers = (n for n in range(3))
    with pytest.raises(InputError, match="cannot be sent"):
        code_digest(lambda w: w - next(numbers))
