"""The public functions and errors."""

import inspect
from collections.abc import Iterator

import mfgfl
from tools.reference.markdown import call, prose

_INTRODUCTION = """\
Only the names in `mfgfl.__all__`, those of [`mfgfl.algorithms`](../algorithms.md) and the [bridges](../deploying.md) to
Flower and PyTorch are public. The classes that make up a game are listed under [keys](keys.md), and those that
these functions return under [results](results.md)."""


def functions_page() -> Iterator[str]:
    yield from ("# Functions", _INTRODUCTION)
    public = {name: getattr(mfgfl, name) for name in mfgfl.__all__}
    functions = {name: own for name, own in public.items() if inspect.isfunction(own)}
    for name, function in (
        functions | {"Game.updated": mfgfl.Game.updated, "Game.to_toml": mfgfl.Game.to_toml}
    ).items():
        yield from (f"## {name}", f"`mfgfl.{call(name, function)}`", prose(function.__doc__))
    for name, own in public.items():
        if inspect.isclass(own) and issubclass(own, Exception):
            yield from (f"## {name}", f"A `{own.__base__.__name__}`. {prose(own.__doc__)}")
